//! A notice in words, and in the shape that each kind of webhook takes.

use evalpipe_config::WebhookFormat;
use evalpipe_core::{excerpt, round};
use serde_json::{Value as Json, json};

use super::{Finding, Kind, Notice};

/// Chat services refuse long messages.
const MOST_LINES: usize = 20;
const LONGEST_LINE: usize = 600;
/// Teams takes 28 KB, and counts two bytes for each of ours.
const MOST_BYTES: usize = 9000;

impl Notice {
    pub fn title(&self) -> String {
        let kind = match self.event {
            Kind::Regression => "Regression",
            Kind::Outage => "Outage",
            Kind::Recovery => "Recovery",
        };
        let branch = self.branch.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        format!("{kind}: {}{branch}", self.experiment)
    }

    pub fn lines(&self) -> Vec<String> {
        let heading = (!self.changes.is_empty()).then(|| "What changed:".to_owned());
        let remarks = self.why.iter().chain(&self.notes).chain(&heading).chain(&self.changes);
        let all = self.metrics.iter().map(Finding::sentence).chain(remarks.cloned());
        let mut lines: Vec<_> = all.map(|line| excerpt(&line, LONGEST_LINE)).collect();
        let mut bytes = 0;
        let fitting = lines.iter().take(MOST_LINES).take_while(|line| {
            bytes += Json::from(line.as_str()).to_string().len();
            bytes <= MOST_BYTES
        });
        let more = lines.drain(fitting.count()..).count();
        lines.extend((more > 0).then(|| format!("and {more} more")));
        lines.extend(self.run.iter().map(|id| format!("run {id}")));
        lines
    }

    pub(super) fn shaped(&self, format: WebhookFormat) -> Json {
        let (title, lines) = (self.title(), self.lines());
        match format {
            WebhookFormat::Json => {
                let mut body = json!(self);
                let all = [title].into_iter().chain(lines).chain(self.url.clone());
                body["text"] = all.collect::<Vec<_>>().join("\n").into();
                body
            }
            WebhookFormat::Slack => {
                let link = self.url.iter().map(|url| format!("\n<{}|Open the run>", inert(url)));
                let (title, lines) = (inert(&title), inert(&lines.join("\n")));
                let text = format!("*{title}*\n{lines}{}", link.collect::<String>());
                json!({"text": text, "unfurl_links": false})
            }
            WebhookFormat::Teams => {
                // Unlike a TextBlock, a TextRun is not read as Markdown.
                let block = |text, weight| {
                    let run = json!({"type": "TextRun", "text": text, "weight": weight});
                    json!({"type": "RichTextBlock", "inlines": [run]})
                };
                let lines = lines.into_iter().map(|line| block(line, "Default"));
                let link =
                    |url| json!({"type": "Action.OpenUrl", "title": "Open the run", "url": url});
                let card = json!({
                    "type": "AdaptiveCard",
                    "version": "1.2",
                    "body": std::iter::once(block(title, "Bolder")).chain(lines).collect::<Json>(),
                    "actions": self.url.iter().map(link).collect::<Json>(),
                });
                let kind = "application/vnd.microsoft.card.adaptive";
                json!({"type": "message", "attachments": [{"contentType": kind, "content": card}]})
            }
        }
    }
}

impl Finding {
    fn sentence(&self) -> String {
        let variant = self.variant.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let delta = self
            .delta
            .map(|delta| format!(" {}{}", if delta > 0.0 { "+" } else { "" }, round(delta)));
        // A `max_drop` gate's reason has it already.
        let interval = self.ci.filter(|_| !self.reason.contains("95% interval"));
        let interval = interval
            .map(|[low, high]| format!(" (95% interval {} to {})", round(low), round(high)));
        let (delta, interval) = (delta.unwrap_or_default(), interval.unwrap_or_default());
        format!("{}{variant}{delta}{interval}: {}", self.metric, self.reason)
    }
}

/// Text in which Slack finds no mention or link markup.
fn inert(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_notice_fits_teams() {
        let notes = vec!["語".repeat(1000); 30];
        let card = Notice { notes, ..Notice::new(Kind::Outage, "x") }.shaped(WebhookFormat::Teams);
        assert!(card.to_string().len() < 14_000 && card.to_string().contains("and 26 more"));
    }
}
