//! The documentation's page on what is supported.

use crate::REPAIR;
use crate::table::{self, Function, Section};

pub fn page() -> String {
    let sections = table::functions();
    let (left_out, supported): (Vec<_>, Vec<_>) =
        sections.iter().partition(|section| section.key.is_empty());
    let prose = include_str!("../../table/support.md");
    let page = prose
        .replace("{supported}", &listing(&supported))
        .replace("{left out}", &listing(&left_out));
    format!("<!-- Generated from mpi/table by `{REPAIR}`. -->\n{page}")
}

fn listing(sections: &[&Section<Vec<Function>>]) -> String {
    let mut text = String::from("| Area | Functions |\n|---|---|");
    for section in sections {
        let functions: Vec<_> = section
            .rows
            .iter()
            .flatten()
            .filter(|function| !function.name.starts_with("MPII_"))
            .collect();
        let has = |name: &str| functions.iter().any(|function| function.name == name);
        let names: Vec<_> = functions
            .iter()
            .map(|function| &function.name)
            .filter(|name| !name.strip_suffix("_c").is_some_and(has))
            .map(|name| {
                format!(
                    "`{}`{}",
                    name.trim_start_matches("MPI_"),
                    if has(&format!("{name}_c")) { "†" } else { "" }
                )
            })
            .collect();
        text += &format!("\n| {} | {} |", section.title, names.join(" "));
    }
    text
}
