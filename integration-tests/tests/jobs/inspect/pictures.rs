//! The trace, and the report as a browser shows it.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use undying_integration_tests::Run;

use super::{TRAFFIC, inspect, job, json_of, list};

#[test]
fn every_message_of_the_trace_has_an_arrow_from_its_send_to_its_receive() {
    let outcome = job(3, &["traffic", "10", "3000", "text"]).option("--record").succeed();
    let trace = json_of(inspect(&outcome.path("job"), &["trace"]));
    let events = list(&trace["traceEvents"]);
    let slice_of = |end: &Value| {
        let is_there =
            |it: &&Value| it["ph"] == "X" && (&it["tid"], &it["ts"]) == (&end["tid"], &end["ts"]);
        events.iter().find(is_there).unwrap_or_else(|| panic!("no slice at {end}"))
    };
    let [starts, ends] = ["s", "f"].map(|phase| {
        let found = events.iter().filter(|event| event["ph"] == phase);
        found.map(|event| (event["id"].to_string(), slice_of(event))).collect::<BTreeMap<_, _>>()
    });
    assert_eq!(starts.len(), json_of(inspect(&outcome.path("job"), &[]))["traffic"]["messages"]);
    assert!(starts.keys().eq(ends.keys()));
    for (send, receive) in starts.values().zip(ends.values()) {
        assert_eq!(send["name"].as_str().unwrap().replace("send", "receive"), receive["name"]);
        assert_eq!(send["args"]["peer"].as_u64().unwrap() + 1, receive["pid"]);
        assert!(send["ts"].as_f64() < receive["ts"].as_f64(), "{send} {receive}");
    }
    let killed = json_of(inspect(&TRAFFIC.path("job"), &["trace"]));
    assert!(
        list(&killed["traceEvents"]).iter().any(|it| it["name"] == "recovery" && it["ph"] == "X")
    );
}

/// Added to a report, it says how many pixels of a chart have the colour of a kill, and how many any.
const PROBE: &str = r#"<script>
for (const canvas of document.querySelectorAll("canvas")) {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const pixels = new Uint32Array(data.buffer), count = wanted => pixels.filter(wanted).length;
  document.body.append(`${canvas.id}: ${canvas.height} ${count(it => it === 0xff1b02d0)} ${count(it => it)};`);
}
document.body.append(`images: ${document.images.length};`);
</script>"#;

/// The page's elements, once its scripts have run. No name resolves, so nothing leaves the machine.
fn rendered(job_dir: &Path) -> String {
    let page = inspect(job_dir, &["report"]).succeed().stdout + PROBE;
    let flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-crash-reporter",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--user-data-dir=profile",
        "--dump-dom",
        "page.html",
    ];
    Run::bare("chromium").args(flags).file("page.html", page).succeed().stdout
}

/// A chart's height, its pixels of a kill, and all that are drawn.
fn chart(page: &str, name: &str) -> [u64; 3] {
    let figures = page.rsplit_once(&format!("{name}: ")).unwrap().1.split(';').next().unwrap();
    figures.split(' ').map(|it| it.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn the_report_draws_its_charts_and_shows_the_jobs_text_as_text() {
    let page = rendered(&TRAFFIC.path("job"));
    assert!(page.contains("data-drawn=\"4\"") && page.contains("images: 0;"), "{page}");
    assert!(page.contains("&lt;/script&gt;&lt;img src=x&gt;"), "{page}");
    assert!(page.contains("was killed by SIGKILL</td>"), "{page}");
    assert!(["timeline", "matrix", "log"].iter().all(|name| chart(&page, name)[2] > 5000));
}

#[test]
fn at_256_ranks_the_timeline_fits_a_screen_and_a_kill_still_shows() {
    let run = job(256, &["traffic", "3", "10", "text"]).option("--record").kill("rank:200@msg:4");
    let page = rendered(&run.succeed().path("job"));
    let [height, kill, _] = chart(&page, "timeline");
    assert!(page.contains("data-drawn=\"256\"") && height < 850 && kill >= 20, "{height} {kill}");
}
