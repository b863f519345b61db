//! Help, the man page and completions.

use undying_integration_tests::{Run, undying};

fn printed(words: &[&str]) -> String {
    Run::bare(undying()).args(words).succeed().stdout
}

#[test]
fn the_man_page_has_every_option_and_the_exit_codes() {
    let render = Run::bare("groff").args(["-man", "-ww", "-Tascii", "-P-cbou"]);
    let page = render.stdin(printed(&["man"])).succeed();
    assert_eq!(page.stderr, "");
    for words in ["undying run", "--hostfile", "undying inspect messages", "124", "NO_COLOR"] {
        assert!(page.stdout.contains(words), "{words}\n{page}");
    }
}

#[test]
fn bash_completes_commands_and_options_but_none_that_is_hidden() {
    let complete = |line: &str| {
        let script = r#"source ours; COMP_WORDS=($0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _undying undying "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let run = Run::bare("bash").args(["-c", script, line]);
        run.file("ours", printed(&["completions", "bash"])).succeed().stdout
    };
    assert_eq!(complete("undying re"), "resume replay\n");
    assert_eq!(complete("undying run --hostf"), "--hostfile\n");
}

#[test]
fn no_color_is_obeyed() {
    let help = Run::bare(undying()).arg("--help").env("CLICOLOR_FORCE", "1");
    assert!(help.clone().env("NO_COLOR", "").succeed().stdout.contains('\x1b'));
    assert!(!help.env("NO_COLOR", "1").succeed().stdout.contains('\x1b'));
}

#[test]
fn a_compilers_command_has_help_of_its_own() {
    assert!(printed(&["cc", "--help"]).contains("undying cc -O2"));
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    for command in ["demo", "man", "strategies"] {
        let run = Run::bare("sh").args(["-c", r#""$0" "$1" | true"#]).arg(undying()).arg(command);
        let outcome = run.succeed();
        outcome.assert_never_says("pipe");
    }
}
