//! Files that come with a message.

use std::io;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use crate::{
    api::{Code, Refusal, Upload},
    config::Limits,
    store::{self, TaskDir},
    task::{Attachment, MessageId, text},
};

const MOST_FILES: usize = 100;

/// Checked, and not yet stored.
#[derive(Debug, Default)]
pub struct Files(Vec<(Attachment, Vec<u8>)>);

impl Files {
    pub fn decode(uploads: Option<Vec<Upload>>, limits: &Limits) -> Result<Self, Refusal> {
        let (uploads, mut files, mut total) = (uploads.unwrap_or_default(), Vec::new(), 0);
        if uploads.len() > MOST_FILES {
            return Err(Code::TooLarge
                .because(format!("`attachments` may hold {MOST_FILES} files; send an archive")));
        }
        for (index, upload) in uploads.into_iter().enumerate() {
            let bytes = decode_base64(&upload.data).map_err(|error| {
                let field = format!("attachments[{index}].data");
                Refusal::invalid(
                    &field,
                    format_args!("is not base64 ({error}); encode the file's bytes"),
                )
            })?;
            total += bytes.len();
            if total > limits.attachment_bytes {
                return Err(Code::TooLarge.because(format!(
                    "`attachments` hold over {} bytes; send less, or put the files in `cwd`",
                    limits.attachment_bytes
                )));
            }
            let media_type = upload.media_type.as_deref().unwrap_or("application/octet-stream");
            let media_type = media_type.split(';').next().unwrap_or_default().trim().to_lowercase();
            if media_type.len() > 255 {
                let field = format!("attachments[{index}].media_type");
                return Err(Refusal::invalid(
                    &field,
                    "is over 255 bytes; give one such as image/png",
                ));
            }
            // Chat apps and `curl` often label a photo wrongly, or not at all.
            let is_vague =
                media_type.starts_with("image/") || media_type.ends_with("/octet-stream");
            let media_type =
                image_type(&bytes).filter(|_| is_vague).map_or(media_type, str::to_owned);
            let file = format!("{}-{}", index + 1, safe_name(&upload.name));
            files.push((Attachment { file, media_type }, bytes));
        }
        Ok(Self(files))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Stores them durably, under names that no other message's can take.
    pub fn store(self, dir: &TaskDir, message: MessageId) -> io::Result<Vec<Attachment>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let folder = dir.file(TaskDir::ATTACHMENTS);
        if !folder.exists() {
            fs_err::create_dir(&folder)?;
        }
        let mut stored = Vec::new();
        for (mut attachment, bytes) in self.0 {
            attachment.file = format!("{message}-{}", attachment.file);
            store::write_new(&folder.join(&attachment.file), &bytes)?;
            stored.push(attachment);
        }
        store::sync_dir(&folder).and(store::sync_dir(dir.path())).map(|()| stored)
    }
}

/// The type of an image that models take, by its first bytes.
fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

/// Takes what `base64` and other encoders write: wrapped lines, either alphabet, any padding.
pub fn decode_base64(data: &str) -> Result<Vec<u8>, base64::DecodeError> {
    let config =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let standard = |byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    };
    let data: Vec<_> =
        data.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(standard).collect();
    GeneralPurpose::new(&alphabet::STANDARD, config).decode(data)
}

/// The last part of `name`, with nothing that a path or a shell would act on.
fn safe_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or("file");
    let keep = |c: char| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' };
    text::tail(last, 100).chars().map(keep).collect()
}
