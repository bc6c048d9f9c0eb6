//! Markdown that an agent wrote, as HTML that a page can trust.
//!
//! Two layers: the parser's events are rewritten so that HTML stays text and nothing is loaded,
//! and the sanitiser then lets through only what Markdown itself can produce.

use std::sync::{Arc, LazyLock};

use ammonia::{Builder, UrlRelative};
use axum::{Json, extract::State};
use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{
    CodeBlockKind, CowStr, Event, LinkType, Options, Parser, Tag, TagEnd, TextMergeStream,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    api::{Code, Refusal},
    daemon::{Caller, Daemon},
    http::body::Body,
};

const MOST_BYTES: usize = 1024 * 1024;
const MOST_TEXTS: usize = 1000;
/// Deeper nesting is flattened, because the sanitiser's time grows with the square of the depth.
const MAX_DEPTH: usize = 32;
const SCHEMES: [&str; 3] = ["http", "https", "mailto"];
/// A noncharacter, which the parser takes for a letter. It is removed from the HTML.
const PAD: &str = "\u{FDD0}";
const FIRST_CJK: char = '\u{2E80}';

static SANITISER: LazyLock<Builder> = LazyLock::new(|| {
    let tags = "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td \
        th thead tr ul";
    let mut sanitiser = Builder::empty();
    sanitiser
        .add_tags(tags.split_whitespace())
        .add_tag_attributes("th", ["align"])
        .add_tag_attributes("td", ["align"])
        .add_tag_attributes("ol", ["start"])
        .url_schemes(SCHEMES.into())
        .url_relative(UrlRelative::Deny)
        .set_tag_attribute_value("a", "target", "_blank");
    sanitiser
});

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"texts": ["All **12** tests pass."]})))]
pub struct Markdown {
    /// Up to 1,000 documents, of 1 MiB in all.
    #[schema(max_items = 1000)]
    texts: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Rendered {
    /// A fragment for each text, in order.
    html: Vec<String>,
}

/// Render Markdown
///
/// CommonMark with tables, strikethrough and task lists, as HTML that is safe to put in a page.
/// HTML in the source stays text, and an image or a bare URL becomes a link. Only `http`, `https`
/// and `mailto` links are kept; the target of any other is written out. A read-only token may call this.
#[utoipa::path(post, path = "/v1/markdown", tag = "Output", operation_id = "markdown", request_body = Markdown,
    responses((status = 200, description = "The HTML", body = Rendered)))]
pub async fn render(
    State(daemon): State<Arc<Daemon>>,
    _: Caller,
    body: Body<Markdown>,
) -> Result<Json<Rendered>, Refusal> {
    let texts = body.into_inner().texts;
    if texts.len() > MOST_TEXTS || texts.iter().map(String::len).sum::<usize>() > MOST_BYTES {
        return Err(Code::TooLarge.because(format!(
            "`texts` has over {MOST_TEXTS} items or {MOST_BYTES} bytes; send fewer at a time"
        )));
    }
    let html = daemon.blocking(move |_| Ok(texts.iter().map(|text| to_html(text)).collect()));
    Ok(Json(Rendered { html: html.await? }))
}

fn to_html(markdown: &str) -> String {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut depth = 0;
    let within_depth = |event: &Event| match event {
        Event::Start(_) => {
            depth += 1;
            depth <= MAX_DEPTH
        }
        Event::End(_) => {
            depth -= 1;
            depth < MAX_DEPTH
        }
        _ => true,
    };
    let (markdown, mut links) = (pad_emphasis(markdown), Links::default());
    let events = Parser::new_ext(&markdown, options).filter(within_depth);
    let events = TextMergeStream::new(events.map(without_html_or_images));
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.flat_map(|event| links.rewrite(event)));
    // The page's policy forbids inline styles.
    let html = html
        .replace("<th style=\"text-align: ", "<th align=\"")
        .replace("<td style=\"text-align: ", "<td align=\"");
    SANITISER.clean(&html.replace(PAD, "")).to_string()
}

/// CommonMark sees no emphasis in `**注意：**这里`, as it wants a space where Chinese and Japanese
/// have none. So [`PAD`] goes between the asterisks and the punctuation.
fn pad_emphasis(markdown: &str) -> String {
    let is_mark = |it: char| !(it.is_alphanumeric() || it.is_whitespace() || "\\_~".contains(it));
    let mut padded = String::with_capacity(markdown.len());
    let mut rest = markdown;
    while let Some(start) = rest.find('*') {
        let (before, after) = (&rest[..start], rest[start..].trim_start_matches('*'));
        let stars = &rest[start..rest.len() - after.len()];
        let [left, right] =
            [before.chars().next_back(), after.chars().next()].map(|it| it.unwrap_or(' '));
        let pad = |mark: char, letter: char| {
            let is_cjk = mark.max(letter) >= FIRST_CJK;
            if is_cjk && is_mark(mark) && letter.is_alphanumeric() { PAD } else { "" }
        };
        padded.extend([before, pad(left, right), stars, pad(right, left)]);
        rest = after;
    }
    padded + rest
}

/// Makes links of bare URLs, and writes out the target of a link that a browser cannot follow.
#[derive(Default)]
struct Links<'a> {
    in_code: bool,
    /// The open links and images: of each, the target that is still to be written out.
    open: Vec<Option<CowStr<'a>>>,
}

impl<'a> Links<'a> {
    fn rewrite(&mut self, event: Event<'a>) -> Vec<Event<'a>> {
        match &event {
            Event::Start(Tag::CodeBlock(_)) => self.in_code = true,
            Event::End(TagEnd::CodeBlock) => self.in_code = false,
            Event::Start(Tag::Link { link_type, dest_url, .. }) => {
                let is_file = *link_type != LinkType::Email && !is_web(dest_url);
                self.open.push((is_file && !dest_url.is_empty()).then(|| dest_url.clone()));
            }
            Event::End(TagEnd::Link) => {
                if let Some(target) = self.open.pop().flatten() {
                    let [open, close] = [" (", ")"].map(|it| Event::Text(it.into()));
                    return vec![event, open, Event::Code(target), close];
                }
            }
            Event::Text(text) if self.open.is_empty() && !self.in_code => return autolink(text),
            Event::Text(text) | Event::Code(text) => {
                self.open.last_mut().and_then(|open| open.take_if(|target| target == text));
            }
            _ => {}
        }
        vec![event]
    }
}

fn is_web(url: &str) -> bool {
    url.split_once(':').is_some_and(|(scheme, _)| SCHEMES.contains(&&*scheme.to_lowercase()))
}

fn autolink(text: &str) -> Vec<Event<'static>> {
    // In ASCII only, or a link would run on into the Chinese after it.
    let mut finder = LinkFinder::new();
    let spans = finder.kinds(&[LinkKind::Url]).url_can_be_iri(false).spans(text);
    let events = spans.flat_map(|span| {
        let text = CowStr::from(span.as_str().to_owned());
        if span.kind().is_none() || !is_web(&text) {
            return vec![Event::Text(text)];
        }
        let (link_type, dest_url) = (LinkType::Autolink, text.clone());
        let link = Tag::Link { link_type, dest_url, title: "".into(), id: "".into() };
        vec![Event::Start(link), Event::Text(text), Event::End(TagEnd::Link)]
    });
    events.collect()
}

fn without_html_or_images(event: Event) -> Event {
    match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
        Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
            Event::Start(Tag::Link { link_type, dest_url, title, id })
        }
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        Event::TaskListMarker(done) => Event::Text(if done { "☑ " } else { "☐ " }.into()),
        other => other,
    }
}
