//! Each case's speed against its size, as an SVG picture.

use super::Row;
use super::cases::{Group, bytes};

const LEFT: f64 = 60.0;
const RIGHT: f64 = 740.0;
const TOP: f64 = 60.0;
const BOTTOM: f64 = 400.0;
/// The axes' ends, as powers of two. A point beyond one is drawn on it.
const SIZES: (i32, i32) = (2, 27);
const SPEEDS: (i32, i32) = (-3, 5);

const SERIES: [(&str, &str, &[Group]); 4] = [
    ("messages", "#0072b2", &[Group::Messages, Group::Languages]),
    ("collectives, 2 ranks", "#009e73", &[Group::Collectives]),
    ("collectives, 8 and 32 ranks", "#e69f00", &[Group::Crowded]),
    ("TCP", "#cc79a7", &[Group::Tcp, Group::Hosts]),
];

fn place(power: f64, (least, most): (i32, i32), from: f64, to: f64) -> f64 {
    let fraction = (power - f64::from(least)) / f64::from(most - least);
    from + (to - from) * fraction.clamp(0.0, 1.0)
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{words}</text>"#)
}

fn dot(x: f64, y: f64, colour: &str, title: &str) -> String {
    format!(
        r#"<circle cx="{x:.0}" cy="{y:.0}" r="4" fill="{colour}" opacity=".75"><title>{title}</title></circle>"#
    )
}

pub fn draw(rows: &[Row]) -> String {
    let x_of = |size: usize| place((size as f64).log2(), SIZES, LEFT, RIGHT);
    let y_of = |speed: f64| place(speed.log2(), SPEEDS, BOTTOM, TOP);
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 430" font-family="sans-serif" font-size="13">"#.into(),
        r#"<rect width="760" height="430" fill="white"/>"#.into(),
        text(LEFT, 20.0, "start", "Undying's speed over the faster peer's. Below the dark line it loses."),
    ];
    for speed in (SPEEDS.0..=SPEEDS.1).map(|power| 2f64.powi(power)) {
        let (y, colour) = (y_of(speed), if speed == 1.0 { "#222" } else { "#ddd" });
        parts.push(format!(r#"<path d="M{LEFT} {y:.0}H{RIGHT}" stroke="{colour}"/>"#));
        parts.push(text(LEFT - 8.0, y + 4.0, "end", &speed.to_string()));
    }
    for size in [3, 7, 10, 13, 16, 20, 23, 26].map(|power| 1 << power) {
        parts.push(text(x_of(size), BOTTOM + 20.0, "middle", &bytes(size)));
    }
    let mut legend = LEFT + 4.0;
    for (index, (name, colour, groups)) in SERIES.into_iter().enumerate() {
        parts.extend([dot(legend, 38.0, colour, name), text(legend + 10.0, 42.0, "start", name)]);
        legend += 40.0 + 7.0 * name.len() as f64;
        let aside = 5.0 * index as f64 - 7.5;
        for row in rows.iter().filter(|row| groups.contains(&row.group)) {
            let point = |speed| dot(x_of(row.size) + aside, y_of(speed), colour, &row.label);
            parts.extend(row.speed().map(point));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
