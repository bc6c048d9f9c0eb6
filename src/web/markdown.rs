//! Markdown that an agent wrote, as HTML that a page can trust.
//!
//! Two layers: the parser's events are rewritten so that HTML stays text and nothing is loaded,
//! and the sanitiser then lets through only what Markdown itself can produce.

use std::sync::{Arc, LazyLock};

use ammonia::{Builder, UrlRelative};
use axum::{Json, extract::State};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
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

static SANITISER: LazyLock<Builder> = LazyLock::new(|| {
    let tags = "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td \
        th thead tr ul";
    let mut sanitiser = Builder::empty();
    sanitiser
        .add_tags(tags.split_whitespace())
        .url_schemes(["http", "https", "mailto"].into())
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
/// HTML in the source stays text, an image becomes a link, and only `http`, `https` and `mailto`
/// links are kept. A read-only token may call this.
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
    let events =
        Parser::new_ext(markdown, options).filter(within_depth).map(without_html_or_images);
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    SANITISER.clean(&html).to_string()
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
