//! `report`: one page that needs no network. It carries its data as JSON, and draws it itself.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};
use undying_protocol::Rank;
use undying_protocol::notes::Deed;
use undying_record::tally::Count;

use super::summary::Summary;
use crate::record::Record;
use crate::{Format, text};

const PAGE: &str = include_str!("page.html");
const SCRIPT: &str = include_str!("draw.js");
/// The timeline's columns, and the most rows and columns of the traffic matrix.
const BINS: usize = 500;
const MATRIX: u32 = 256;

/// For each rank, a digit for each stretch of time: how many ninths of it the rank spent waiting.
fn waiting(record: &Record, summary: &Summary) -> io::Result<Vec<String>> {
    if !record.manifest.recorded {
        return Ok(Vec::new());
    }
    let mut shares = vec![[0f32; BINS]; record.manifest.ranks as usize];
    let width = (summary.history.duration.as_nanos() as f64 / BINS as f64).max(1.0);
    summary.history.spans(record, |rank, moment, end| {
        if moment.deed == Deed::Waits {
            let (from, to) = (moment.time as f64 / width, end as f64 / width);
            let bins = shares[rank.index()].iter_mut().enumerate().skip(from as usize);
            for (bin, share) in bins.take_while(|&(bin, _)| (bin as f64) < to) {
                *share += (to.min(bin as f64 + 1.0) - from.max(bin as f64)) as f32;
            }
        }
        Ok(())
    })?;
    let digit = |share: &f32| char::from(b'0' + (share.clamp(0.0, 1.0) * 9.0).round() as u8);
    Ok(shares.iter().map(|bins| bins.iter().map(digit).collect()).collect())
}

/// Each cell that has traffic, as row, column, messages and bytes. A cell stands for `group` ranks.
fn matrix(summary: &Summary, group: u32) -> Vec<[u64; 4]> {
    let mut cells = std::collections::BTreeMap::<_, Count>::new();
    for (sender, receiver, tally) in summary.tallies.channels() {
        *cells.entry((sender.0 / group, receiver.0 / group)).or_default() += tally.traffic;
    }
    cells
        .into_iter()
        .map(|((row, column), it)| [row.into(), column.into(), it.messages, it.bytes])
        .collect()
}

fn data(record: &Record) -> io::Result<Value> {
    let (summary, ranks) = (Summary::of(record)?, record.manifest.ranks);
    let (history, group) = (&summary.history, ranks.div_ceil(MATRIX));
    let points = |points: &std::collections::BTreeMap<Rank, Vec<(Duration, u64)>>| -> Vec<Value> {
        let each =
            points.iter().flat_map(|(rank, all)| all.iter().map(move |(time, _)| (rank, time)));
        each.map(|(rank, time)| json!([rank, time.as_secs_f64()])).collect()
    };
    let joined = Rank::all(ranks).map(|rank| text::seconds(history.joined.get(&rank).copied()));
    let sizes =
        history.log_sizes.iter().map(|(time, it)| json!([time.as_secs_f64(), it.memory, it.disk]));
    Ok(json!({
        "command": text::printable(&text::command(&record.manifest.command)),
        "facts": summary.facts().into_iter().map(|row| row.map(|it| text::printable(&it))).collect::<Vec<_>>(),
        "failure_rows": summary.failures().map(|row| row.map(|it| text::printable(&it))).collect::<Vec<_>>(),
        "ranks": ranks,
        "seconds": history.duration.as_secs_f64(),
        "joined": joined.collect::<Vec<_>>(),
        "waiting": waiting(record, &summary)?,
        "failures": history.failures.iter().map(|failure| failure.json()).collect::<Vec<_>>(),
        "snapshots": points(&history.snapshots),
        "checkpoints": points(&history.checkpoints),
        "matrix": { "group": group, "cells": matrix(&summary, group) },
        "log": sizes.collect::<Vec<_>>(),
    }))
}

pub fn show(record: &Record, format: Format, out: &mut dyn Write) -> io::Result<()> {
    let data = data(record)?;
    if format == Format::Json {
        return text::write_document(out, data);
    }
    write!(out, "{PAGE}<script id=\"data\" type=\"application/json\">")?;
    text::write_json(out, &data)?;
    writeln!(out, "</script>\n<script>\n{SCRIPT}</script>")
}
