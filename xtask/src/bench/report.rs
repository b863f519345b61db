//! The results as Markdown, and their place in `docs/performance.md`.

use std::fs;

use undying_integration_tests::root;
use undying_os::machine::{field, read};

use super::contenders::{CROWDED_MPICH_SECONDS, workshop};
use super::targets::Verdict;
use super::{Options, Row, plot};
use crate::Result;

const MARKS: [&str; 2] = ["<!-- cargo xtask bench --publish -->\n", "<!-- end of its output -->\n"];

fn hardware() -> String {
    let processors = read("/proc/cpuinfo");
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    format!(
        "{} cores of {}, {} GiB and Linux {}",
        std::thread::available_parallelism().map_or(0, usize::from),
        model.map_or("an unknown processor", |(_, name)| name.trim()),
        field(&read("/proc/meminfo"), "MemTotal:").unwrap_or(0).div_ceil(1 << 20),
        read("/proc/sys/kernel/osrelease").split('-').next().unwrap_or_default().trim(),
    )
}

pub fn case_table(rows: &[Row]) -> String {
    let line = |row: &Row| {
        let [ours, open_mpi, mpich] =
            row.samples().map(|samples| samples.map_or("-".into(), |it| it.to_string()));
        let speed = match row.speed() {
            Some(speed @ ..1.0) => format!("**{speed:.2}**"),
            Some(speed) => format!("{speed:.2}"),
            None => "-".into(),
        };
        format!("| {} | {ours} | {open_mpi} | {mpich} | {speed} |\n", row.label)
    };
    let head = "| Case | Undying | Open MPI | MPICH | Speed |\n|---|---|---|---|---|\n";
    head.to_owned() + &rows.iter().map(line).collect::<String>()
}

pub fn verdict_table(verdicts: &[Verdict]) -> String {
    let line = |Verdict { work, target, found, is_met }: &Verdict| {
        format!(
            "| {work} | {target} | {found} | {} |\n",
            if *is_met { "met" } else { "**missed**" }
        )
    };
    let head = "| Work | Target | Measured | Verdict |\n|---|---|---|---|\n";
    head.to_owned() + &verdicts.iter().map(line).collect::<String>()
}

fn section(options: &Options, rows: &[Row], verdicts: &[Verdict]) -> String {
    let (Options { runs, seconds, .. }, hardware) = (options, hardware());
    let (verdicts, cases) = (verdict_table(verdicts), case_table(rows));
    format!(
        "`cargo xtask bench --runs {runs} --seconds {seconds}`, on {hardware}.\n\n{verdicts}\n\
         ![Each case's speed, by its size](performance.svg)\n\n\
         <details><summary>Every case</summary>\n\n\
         Microseconds for one message or call: the median, and the range. Losses are bold. MPICH spins when it is short of\n\
         cores, and has a dash for the collectives that it did not reach in {CROWDED_MPICH_SECONDS} s.\n\n\
         {cases}\n</details>\n"
    )
}

/// Leaves the section and its plot in the workshop, and with `--publish` in the docs too.
pub fn write(options: &Options, rows: &[Row], verdicts: &[Verdict]) -> Result<()> {
    let (section, plot) = (section(options, rows, verdicts), plot::draw(rows));
    fs::write(workshop().join("performance.md"), &section)?;
    fs::write(workshop().join("performance.svg"), &plot)?;
    if options.publish {
        let (path, [begin, end]) = (root().join("docs/performance.md"), MARKS);
        let page = fs::read_to_string(&path)?;
        let parts = page.split_once(begin).zip(page.split_once(end));
        let ((before, _), (_, after)) =
            parts.ok_or_else(|| format!("{} lacks the lines {MARKS:?}", path.display()))?;
        fs::write(&path, [before, begin, &section, end, after].concat())?;
        fs::write(path.with_extension("svg"), plot)?;
    }
    Ok(())
}
