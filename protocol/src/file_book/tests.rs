use super::*;

const FILE: u64 = 7;
const A: Rank = Rank(0);
const B: Rank = Rank(1);

fn ask(book: &mut FileBook, rank: Rank, question: Question) -> [u64; 3] {
    book.answer(rank, question).into()
}

/// Returns whether a run may follow.
fn declare(book: &mut FileBook, rank: Rank, at: u64, stroke: Stroke) -> bool {
    ask(book, rank, Question::Declare { file: FILE, stroke, at: Position(at) })[0] != 0
}

fn fate(book: &mut FileBook, rank: Rank, at: u64, offset: u64) -> (Fate, u64) {
    let [fate, end, _] = ask(book, rank, Question::Fate { file: FILE, offset, at: Position(at) });
    (Fate::from_word(fate), end)
}

#[test]
fn a_write_stands_until_something_takes_its_place() {
    let book = &mut FileBook::default();
    assert!(declare(book, A, 10, Stroke::Extend { start: 0, end: 100 }));
    assert_eq!(fate(book, A, 50, 300), (Fate::Stands, NONE), "a write of the run");
    assert!(!declare(book, B, 10, Stroke::Extend { start: 500, end: 600 }));
    declare(book, A, 60, Stroke::Overwrite { start: 0, end: 8 });
    assert_eq!(fate(book, A, 20, 0), (Fate::Superseded, 8));
    assert_eq!(fate(book, A, 70, 0), (Fate::Stands, 8));
    assert_eq!(fate(book, A, 20, 8), (Fate::Stands, 500));
    assert_eq!(fate(book, A, 20, 500), (Fate::Superseded, 600));

    declare(book, A, 70, Stroke::Truncate { length: 0 });
    assert!(declare(book, A, 80, Stroke::Extend { start: 0, end: 10 }));
    assert_eq!(fate(book, A, 70, 0), (Fate::Superseded, NONE));
    assert_eq!(fate(book, A, 90, 0), (Fate::Stands, NONE));
    ask(book, B, Question::Read { file: FILE });
    assert_eq!(fate(book, A, 90, 0), (Fate::StandsAndRead, NONE));
}

#[test]
fn an_append_over_lost_bytes_hides_nothing() {
    let book = &mut FileBook::default();
    declare(book, A, 10, Stroke::Append { start: 0, end: 10 });
    declare(book, A, 20, Stroke::Append { start: 10, end: 20 });
    assert_eq!(fate(book, A, 15, 0), (Fate::Stands, 20));
    declare(book, B, 10, Stroke::Append { start: 10, end: 15 });
    assert_eq!(fate(book, A, 25, 10), (Fate::Unknown, 15));
}

#[test]
fn a_file_in_too_many_pieces_is_of_unknown_origin() {
    let book = &mut FileBook::default();
    for start in 0..extents::MAX_EXTENTS as u64 + 10 {
        declare(book, Rank(start as u32 % 2), start, Stroke::Append { start, end: start + 1 });
    }
    assert!(book.extents < 20);
    assert_eq!(fate(book, A, 1, 0).0, Fate::Unknown);
}

#[test]
fn whoever_follows_a_dead_rank_in_a_turn_is_its_witness() {
    let book = &mut FileBook::default();
    let take = |resumes| Question::TakeTurn { key: 5, announces: true, resumes };
    assert_eq!(ask(book, A, take(false)), [1, 0, NONE]);
    assert_eq!(ask(book, B, take(false))[0], 0);
    ask(book, A, Question::Revived);
    for (wants_witness, state) in [(1, 40), (0, 50)] {
        assert_eq!(ask(book, B, take(false)), [1, wants_witness, NONE]);
        ask(book, B, Question::Witness { key: 5, state });
        ask(book, B, Question::EndTurn { is_announced: true });
    }
    assert_eq!(ask(book, A, take(true)), [1, 0, 40]);
    ask(book, A, Question::Revived);
    assert_eq!(ask(book, A, take(true)), [1, 0, 40], "it died again while it looked");
    assert_eq!(ask(book, A, take(false)), [1, 0, NONE]);
}
