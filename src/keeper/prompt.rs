//! Reads messages from the inbox, and joins them into one prompt.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{
    driver::{Image, Prompt},
    life::Compose,
    store::{self, TaskDir},
};

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub fn compose(dir: &TaskDir, wanted: &Compose, script: bool) -> io::Result<Prompt> {
    let attachments = dir.file(TaskDir::ATTACHMENTS);
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for id in &wanted.messages {
        let message = dir.message(*id)?;
        let text = message.with_paths(&attachments, script);
        // A caller who saw a message dropped may have sent it again.
        if *id == wanted.prompt {
            texts.retain(|unsent| *unsent != text);
        }
        texts.push(text);
        for attachment in message.attachments {
            if IMAGE_TYPES.contains(&attachment.media_type.as_str()) {
                let path = attachments.join(attachment.file);
                let base64 = BASE64_STANDARD.encode(fs_err::read(&path)?);
                images.push(Image { path, media_type: attachment.media_type, base64 });
            }
        }
    }
    texts.extend(wanted.addition.iter().cloned());
    let history = wanted.with_history.then(|| store::history(dir, wanted.without_refused));
    let history = history.transpose()?.unwrap_or_default();
    Ok(Prompt { id: wanted.prompt, text: history + &texts.join("\n\n"), images })
}
