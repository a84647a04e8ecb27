//! The profile as one HTML page. It has no script and loads nothing, and all text in it is escaped.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::tables::Table;
use super::{JobProfile, time};
use crate::words;

/// With more ranks than this, neighbours share a row of a picture.
const MOST_ROWS: usize = 64;
const MOST_TABLE_ROWS: usize = 50;
/// The timeline's width in slices of time, each two units wide.
const SLICES: usize = 500;
/// For the costliest calls, and then for all others. People who confuse red and green can tell these apart.
const COLOURS: [&str; 7] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8f98"];
/// The room for labels, to the left of a picture.
const MARGIN: usize = 64;

/// A line, and the name of a communicator.
type CallKey = (u32, Option<u32>);

fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(text.into(), |text, (letter, entity)| text.replace(letter, entity))
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(text))
}

fn patch([x, y, width, height]: [f64; 4], colour: &str, opacity: f64, tip: &str) -> String {
    format!(
        r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{colour}" opacity="{opacity:.2}"><title>{}</title></rect>"#,
        escape(tip)
    )
}

fn table(Table { title, headings, rows }: &Table) -> String {
    let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        let class = |is_figure| if is_figure { " class=figure" } else { "" };
        let cells = cells
            .zip(headings)
            .map(|(cell, heading)| format!("<{tag}{}>{}</{tag}>", class(heading.1), escape(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let head = row("th", &mut headings.iter().map(|heading| heading.0));
    let body: String = rows
        .iter()
        .take(MOST_TABLE_ROWS)
        .map(|cells| row("td", &mut cells.iter().map(|it| &it[..])))
        .collect();
    format!("<h2>{title}</h2>\n<div class=scroll><table>\n{head}{body}</table></div>\n")
}

impl JobProfile {
    /// How many members share a row, and how many rows there are.
    fn rows(&self) -> (usize, usize) {
        let each = self.members.len().div_ceil(MOST_ROWS);
        (each, self.members.len().div_ceil(each))
    }

    fn row_name(&self, row: usize) -> String {
        words::ranks(
            self.members.iter().skip(row * self.rows().0).take(self.rows().0).map(|member| member.id),
        )
    }

    /// The number of the first rank of some rows, each `height` high.
    fn row_labels(&self, height: f64) -> impl Iterator<Item = (f64, String)> {
        let (each, rows) = self.rows();
        let label =
            move |row: usize| ((row as f64 + 0.5) * height, words::number(self.members[row * each].id));
        (0..rows).step_by((24.0 / height).ceil() as usize).map(label)
    }

    /// A square of `amounts` from one member to another. `axes` name the two, and `verb` joins them.
    fn heat_map(
        &self,
        (title, axes, verb): (&str, [&str; 2], &str),
        (colour, spell): (&str, fn(u64) -> String),
        amounts: impl Iterator<Item = (usize, usize, u64)>,
    ) -> String {
        const SIDE: f64 = 384.0;
        let ((each, rows), mut cells) = (self.rows(), BTreeMap::<_, u64>::new());
        amounts.for_each(|(from, to, amount)| *cells.entry((from / each, to / each)).or_default() += amount);
        let (most, step) = (cells.values().copied().max().unwrap_or(0), SIDE / rows as f64);
        let mut svg = format!(r#"<rect class="blank" width="{SIDE}" height="{SIDE}"/>"#);
        for (&(from, to), &amount) in cells.iter().filter(|cell| *cell.1 > 0) {
            let tip = format!("{} {verb} {}: {}", self.row_name(from), self.row_name(to), spell(amount));
            let opacity = 0.06 + 0.94 * amount as f64 / most as f64;
            svg += &patch([to as f64 * step, from as f64 * step, step, step], colour, opacity, &tip);
        }
        for (at, text) in self.row_labels(step) {
            svg += &(label(-6.0, at + 4.0, "end", &text) + &label(at, -6.0, "middle", &text));
        }
        svg += &label(SIDE / 2.0, -24.0, "middle", axes[1]);
        svg += &format!(r#"<g transform="rotate(-90)">{}</g>"#, label(-SIDE / 2.0, -44.0, "middle", axes[0]));
        format!(
            "<section><h2>{title}</h2>\n<svg role=img aria-label=\"{title}\" viewBox=\"-{MARGIN} -40 460 430\">{svg}</svg>\n\
             <p class=note>The strongest colour is {}.</p></section>\n",
            spell(most)
        )
    }

    /// The calls that get colours of their own.
    fn costliest(&self) -> Vec<&str> {
        let mut times = BTreeMap::<_, u64>::new();
        for member in &self.members {
            for span in &member.profile.spans {
                *times.entry(&self.words(self.line(member, span.site)).0[..]).or_default() += span.time;
            }
        }
        let mut calls: Vec<_> = times.into_iter().collect();
        calls.sort_by_key(|call| Reverse(call.1));
        calls.into_iter().take(COLOURS.len() - 1).map(|call| call.0).collect()
    }

    /// For each slice of a row's time: the line and communicator that took most of it, and the tenths of it in MPI.
    fn slices(&self, row: usize) -> Vec<Option<(CallKey, u64)>> {
        let members = self.members.iter().skip(row * self.rows().0).take(self.rows().0);
        let (width, mut slices) =
            (self.length().div_ceil(SLICES as u64), vec![BTreeMap::<_, u64>::new(); SLICES]);
        let room = width * members.len() as u64;
        for (member, span) in
            members.flat_map(|member| member.profile.spans.iter().map(move |span| (member, span)))
        {
            let key =
                (self.line(member, span.site), span.communicator.map(|name| member.translation.text(name)));
            let (start, end) = (member.delay + span.start, member.delay + span.start + span.time);
            for slice in start / width..end.div_ceil(width).min(SLICES as u64) {
                *slices[slice as usize].entry(key).or_default() +=
                    end.min((slice + 1) * width) - start.max(slice * width);
            }
        }
        let sum_up = |times: BTreeMap<_, u64>| {
            let tenths = ((times.values().sum::<u64>() * 10 + room / 2) / room).min(10);
            times.into_iter().max_by_key(|it| it.1).filter(|_| tenths > 0).map(|(key, _)| (key, tenths))
        };
        slices.into_iter().map(sum_up).collect()
    }

    fn timeline(&self) -> String {
        let (rows, calls, width) = (self.rows().1, self.costliest(), 2.0 * SLICES as f64);
        let height = (448 / rows).min(28) as f64;
        let mut svg = String::new();
        for row in 0..rows {
            let (y, mut x, name) = (row as f64 * height, 0.0, self.row_name(row));
            svg += &format!(r#"<rect class="blank" y="{y}" width="{width}" height="{}"/>"#, height - 1.0);
            for run in self.slices(row).chunk_by(PartialEq::eq) {
                if let Some(((line, communicator), tenths)) = run[0] {
                    let (call, place) = self.words(line);
                    let on = communicator
                        .map(|name| format!(" on {}", self.name_table.text(name)))
                        .unwrap_or_default();
                    let colour = COLOURS[calls.iter().position(|it| it == call).unwrap_or(COLOURS.len() - 1)];
                    let area = [x, y, 2.0 * run.len() as f64, height - 1.0];
                    svg += &patch(
                        area,
                        colour,
                        tenths as f64 / 10.0,
                        &format!("{name}: {call}{on}, in {place}"),
                    );
                }
                x += 2.0 * run.len() as f64;
            }
        }
        self.row_labels(height)
            .for_each(|(y, text)| svg += &label(-6.0, y + 4.0, "end", &format!("rank {text}")));
        let bottom = rows as f64 * height + 16.0;
        for (tick, anchor) in (0..).zip(["start", "middle", "middle", "middle", "middle", "end"]) {
            let text = if tick == 0 { "0".into() } else { time(self.length() * tick / 5) };
            svg += &label(width * tick as f64 / 5.0, bottom, anchor, &text);
        }
        let named = calls.iter().copied().zip(COLOURS).chain([("others", COLOURS[COLOURS.len() - 1])]);
        let key: String = named
            .map(|(call, colour)| {
                format!("<span><i style=\"background:{colour}\"></i>{}</span> ", escape(call))
            })
            .collect();
        let (kept, all) = self.coverage();
        let thinned =
            if kept < all { format!(" It has the {kept} longest of {all} calls.") } else { String::new() };
        format!(
            "<h2>Timeline</h2>\n<p class=key>{key}</p>\n<svg role=img aria-label=Timeline viewBox=\"-{MARGIN} -4 {} {}\">{svg}</svg>\n\
             <p class=note>The stronger the colour, the more of that time went to MPI. Point at a patch for its call.{thinned}</p>\n",
            width + MARGIN as f64,
            bottom + 8.0
        )
    }

    /// The page.
    pub fn page(&self) -> String {
        let sent = self.members.iter().enumerate().flat_map(|(from, member)| {
            member
                .profile
                .traffic
                .iter()
                .filter_map(move |it| Some((from, self.member_index(member, it.to)?, it.bytes)))
        });
        let traffic =
            self.heat_map(("Traffic", ["sender", "receiver"], "sent to"), (COLOURS[0], words::size), sent);
        let waited = self.waits.iter().map(|(&(waiter, culprit, _), &time)| (waiter, culprit, time));
        let waiting = self.heat_map(
            ("Waiting", ["waiting rank", "awaited rank"], "waited for"),
            (COLOURS[5], time),
            waited,
        );
        let (command, [run, imbalance]) = (escape(&self.command), self.summary().map(|text| escape(&text)));
        format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <title>MPI profile of {command}</title>\n<style>\n{}</style>\n<main>\n<h1>MPI profile of {command}</h1>\n\
             <p>{run}</p>\n<p>{imbalance}</p>\n{}<div class=maps>\n{traffic}{waiting}</div>\n{}</main>\n</html>\n",
            include_str!("page.css"),
            self.timeline(),
            self.tables().iter().filter(|it| !it.rows.is_empty()).map(table).collect::<String>(),
        )
    }
}
