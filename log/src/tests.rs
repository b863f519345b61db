//! A stream from rank 0 to rank 1 in real shared memory, with every process played by one thread.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use undying_protocol::control::Settings;
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::{StreamId, StreamReader, StreamWriter, Word};
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Position, Rank};

use crate::volume::{Segment, number_of, start_of};
use crate::{Descriptors, Host, Pool, Reader, Relief, SEGMENT_BYTES, Spiller, VolumeId, Writer};

const SENDER: Rank = Rank(0);
const RECEIVER: Rank = Rank(1);
const STREAM: StreamId = StreamId::To(RECEIVER);
/// Four records fill a segment.
const BODY: usize = 60_000;

struct Log {
    host: Arc<Host>,
    memory: File,
    spill: File,
    writer: Writer,
    /// Where each record ends.
    ends: Vec<Position>,
}

fn contents(index: usize) -> u8 {
    (index % 250) as u8 + 1
}

fn new_writer(host: &Arc<Host>) -> Writer {
    let mut writer = Writer::new(Pool::new(host.clone(), SENDER, VolumeId::Messages), STREAM);
    writer.reopen();
    writer
}

impl Log {
    fn new(log_disk: u64) -> Log {
        Log::with(Settings { log_disk, ..Settings::default() })
    }

    fn with(settings: Settings) -> Log {
        let settings = Settings { ranks: 2, log_memory: u64::MAX, ..settings };
        let spill = tempfile::tempfile().unwrap();
        let agent = std::process::id() as i32;
        let descriptors = Descriptors { agent, spill: spill.as_raw_fd(), ..Descriptors::default() };
        let (host, memory) = Host::create(settings, descriptors).unwrap();
        let host = Arc::new(host);
        Log { writer: new_writer(&host), host, memory: memory.into(), spill, ends: Vec::new() }
    }

    fn append(&mut self, count: usize, size: usize) {
        for index in self.ends.len()..self.ends.len() + count {
            let word = Word::with_body(1, index as u32, size);
            self.writer.append(word, |body| body.fill(contents(index)));
            self.ends.push(self.writer.tail());
        }
    }

    fn reader(&self) -> Reader {
        Reader::new(self.host.clone(), SENDER, STREAM)
    }

    fn start_of(&self, index: usize) -> Position {
        index.checked_sub(1).map_or(Position::START, |before| self.ends[before])
    }

    /// Checks that the records from `first` on are there, whole, and that nothing follows them.
    fn check_from(&self, first: usize) {
        let (mut reader, mut at) = (self.reader(), self.start_of(first));
        for index in first..self.ends.len() {
            let record = reader.record(at).unwrap();
            assert_eq!((record.word.argument() as usize, record.end()), (index, self.ends[index]));
            let is_right = |body: &[u8]| body.iter().all(|&byte| byte == contents(index));
            assert!(reader.view(record.body(), record.word.body_size(), is_right));
            at = record.end();
        }
        assert_eq!(reader.record(at), None);
    }

    /// Both ranks take a snapshot, the receiver having read the records before `index`.
    fn release_before(&self, index: usize) {
        let point = |stream, position| RecoveryPoint { needs: vec![(stream, position)] };
        self.host.set_live(RECEIVER, SENDER, self.start_of(index));
        self.host.publish_snapshot(RECEIVER, &point(StreamId::From(SENDER), self.start_of(index)));
        self.host.publish_snapshot(SENDER, &point(STREAM, self.writer.tail()));
    }

    /// Each time by a new daemon.
    fn relieve(&self) -> Relief {
        self.host.signals(SENDER).spill_wanted.store(VolumeId::Messages.bit(), SeqCst);
        Spiller::new(self.host.clone(), SENDER).relieve()
    }

    fn segments_in_memory(&self) -> usize {
        self.host.resident_bytes(SENDER) as usize / SEGMENT_BYTES
    }

    /// The memory that is really taken, in segments.
    fn pages(&self) -> usize {
        self.memory.metadata().unwrap().blocks() as usize * 512 / SEGMENT_BYTES
    }

    fn loss_at_start(&self) -> String {
        Host::catch_loss(|| self.reader().record(Position::START)).unwrap_err()
    }

    fn die_inside_a_body(&mut self) {
        let torn = AssertUnwindSafe(|| {
            self.writer.append(Word::with_body(1, 0, BODY), |body| {
                body.fill(1);
                resume_unwind(Box::new(()))
            })
        });
        catch_unwind(torn).unwrap_err();
    }

    /// Dies after `stores` of the stores by which a writer moves to the next segment.
    fn die_between_segments(&mut self, stores: usize) {
        let number = number_of(self.writer.tail()) + 1;
        self.writer.close_segment();
        if stores == 1 {
            return;
        }
        let (volume, segment) = (self.writer.pool().volume(), Segment::new(STREAM, number));
        self.writer.pool().open(segment);
        if stores < 4 {
            volume.opened(STREAM).store(number, SeqCst);
        }
        if stores < 3 {
            volume.directory()[segment.find(volume.directory(), 0).unwrap()].store(0, SeqCst);
        }
    }
}

#[test]
fn a_writer_goes_on_from_wherever_the_last_one_died() {
    for (records, crash_point) in (41..46).flat_map(|n| (0..5).map(move |point| (n, point))) {
        // The later segments lie in reused slots, full of old payload.
        let mut log = Log::new(0);
        log.append(32, BODY);
        log.release_before(32);
        log.append(records - 32, BODY);
        match crash_point {
            0 => log.die_inside_a_body(),
            stores => log.die_between_segments(stores),
        }
        log.check_from(32);
        log.writer = new_writer(&log.host);
        for size in [0, 13, BODY] {
            log.append(3, size);
            log.check_from(32);
        }
    }
}

#[test]
fn a_writer_that_was_parked_finds_what_a_later_one_wrote() {
    let mut log = Log::new(0);
    log.append(2, BODY);
    let parked = std::mem::replace(&mut log.writer, new_writer(&log.host));
    log.append(9, BODY);
    log.writer = parked;
    log.writer.reopen();
    log.append(9, BODY);
    log.check_from(0);
}

#[test]
fn memory_stays_flat_while_snapshots_release_the_log() {
    let mut log = Log::new(0);
    for lap in 1..=40 {
        log.append(8, BODY);
        log.check_from(8 * (lap - 1));
        log.release_before(8 * lap);
    }
    assert!(log.segments_in_memory() <= 3);
    assert!(log.host.hold_for_snapshot(RECEIVER));
    assert!(!log.host.hold_for_start(RECEIVER));
}

#[test]
fn the_memory_of_a_burst_is_given_back_and_its_slots_are_used_again() {
    let mut log = Log::new(0);
    log.writer.pool().want_snapshot_after(4 * SEGMENT_BYTES as u64);
    log.append(400, BODY);
    assert!(log.pages() >= 99);
    log.release_before(400);
    log.append(4, BODY);
    assert!(log.pages() <= 16, "{} segments are still in memory", log.pages());
    log.append(300, BODY);
    assert_eq!(log.segments_in_memory(), 100);
    log.check_from(400);
}

#[test]
fn a_full_disk_gives_up_nothing_that_a_recording_has_yet_to_copy() {
    let mut log = Log::with(Settings { record: true, log_disk: 0, ..Settings::default() });
    log.append(32, BODY);
    log.release_before(32);
    log.host.publish_recorded(SENDER, STREAM, log.start_of(8));
    log.relieve();
    log.append(32, BODY);
    log.check_from(8);
}

#[test]
fn a_hold_that_comes_in_time_stops_reuse() {
    let mut log = Log::new(0);
    log.append(16, BODY);
    log.release_before(16);
    assert!(log.host.hold_for_start(RECEIVER));
    log.append(16, BODY);
    log.check_from(0);
}

#[test]
fn what_was_spilled_is_read_back_and_leaves_the_disk_once_released() {
    let mut log = Log::new(1 << 30);
    for _ in 0..5 {
        log.append(16, BODY);
        assert!(matches!(log.relieve(), Relief::Spilled));
    }
    assert!(log.segments_in_memory() <= 5 && log.host.spilled_bytes(SENDER) > 0);
    log.check_from(0);
    log.release_before(80);
    Spiller::new(log.host.clone(), SENDER).trim();
    assert_eq!(log.host.spilled_bytes(SENDER), 0);
    assert!(log.spill.metadata().unwrap().blocks() * 512 < SEGMENT_BYTES as u64);
}

#[test]
fn a_reader_that_a_spill_overtakes_reads_again_from_disk() {
    let mut log = Log::new(1 << 30);
    log.append(8, BODY);
    let (mut reader, mut visits) = (log.reader(), 0);
    let first = reader.record(Position::START).unwrap();
    let seen = reader.view(first.body(), BODY, |body| {
        let byte = body[0];
        visits += 1;
        if visits == 1 {
            log.relieve();
            log.append(8, BODY);
        }
        (visits, byte)
    });
    assert_eq!(seen, (2, contents(0)));
}

#[test]
fn a_damaged_or_shortened_spill_file_is_reported_and_never_read() {
    let mut log = Log::new(1 << 30);
    log.append(8, BODY);
    log.relieve();
    log.append(8, BODY);
    log.spill.write_all_at(&[0], 10_000).unwrap();
    assert!(log.loss_at_start().ends_with("was damaged on disk"));
    log.spill.set_len(5_000).unwrap();
    assert!(log.loss_at_start().contains("cannot be read back from disk"));
}

#[test]
fn with_no_disk_only_what_was_read_is_given_up() {
    let mut log = Log::new(0);
    log.append(32, BODY);
    assert!(!matches!(log.relieve(), Relief::Waived(_)), "nothing has been read");
    log.host.set_live(RECEIVER, SENDER, log.start_of(18));
    assert!(matches!(log.relieve(), Relief::Waived(_)));
    log.append(16, BODY);
    assert_eq!(log.segments_in_memory(), 8);
    log.check_from(18);
    assert!(!log.host.hold_for_start(RECEIVER));
}

#[test]
fn a_discard_that_a_recovery_stopped_does_not_keep_its_segment_off_the_disk() {
    let mut log = Log::new(1 << 30);
    log.append(16, BODY);
    log.writer.pool().volume().discarded(STREAM).store(start_of(1).0, SeqCst);
    log.relieve();
    log.append(16, BODY);
    log.check_from(0);
}

/// A second stream of the sender's, which shares its records with the first.
struct Twin(Writer);

const TWIN: StreamId = StreamId::To(SENDER);

impl Twin {
    fn new(log: &Log) -> Twin {
        let mut writer = Writer::new(log.writer.pool().clone(), TWIN);
        writer.reopen();
        Twin(writer)
    }

    /// Appends whole segments to both streams. The twin has them in its own slots.
    fn share(&mut self, log: &mut Log, segments: usize) {
        let (first, mut at) = (log.ends.len(), log.writer.tail());
        let words = (first..first + 4 * segments).map(|n| Word::with_body(1, n as u32, BODY));
        let fill = |index, body: &mut [u8]| body.fill(contents(first + index));
        Writer::append_to_all(&mut [&mut self.0, &mut log.writer], words, fill, || ());
        while let Some(record) = log.reader().record(at) {
            at = record.end();
            log.ends.push(at);
        }
        assert_eq!(log.ends.len(), first + 4 * segments);
    }

    fn release(&self, log: &Log) {
        let needs = [TWIN, StreamId::From(SENDER)].map(|stream| (stream, self.0.tail()));
        log.host.set_live(SENDER, SENDER, self.0.tail());
        log.host.publish_snapshot(SENDER, &RecoveryPoint { needs: needs.to_vec() });
    }

    /// Fills whatever slots are free with other bytes.
    fn scribble(&mut self) {
        (0..80).for_each(|_| self.0.append(Word::with_body(1, 0, BODY), |body| body.fill(0)));
    }
}

#[test]
fn shared_segments_take_memory_once_and_are_reused() {
    let mut log = Log::new(0);
    let mut twin = Twin::new(&log);
    for _ in 0..20 {
        let first = log.ends.len();
        twin.share(&mut log, 16);
        log.append(1, 8);
        log.check_from(first);
        log.release_before(log.ends.len());
        twin.release(&log);
    }
    let taken = log.memory.metadata().unwrap().blocks() as usize * 512;
    assert!(taken < 22 * SEGMENT_BYTES, "{taken}");
    assert!((16..22).contains(&log.segments_in_memory()), "{}", log.segments_in_memory());
}

#[test]
fn a_shared_segment_stays_while_any_stream_needs_it() {
    for dies in [false, true] {
        let mut log = Log::new(0);
        let mut twin = Twin::new(&log);
        twin.share(&mut log, 6);
        if dies {
            log.writer = new_writer(&log.host);
            twin = Twin::new(&log);
        }
        twin.release(&log);
        twin.scribble();
        log.append(5, BODY);
        log.check_from(0);
    }
}

#[test]
fn a_shared_segment_is_spilled_whole() {
    let mut log = Log::new(1 << 30);
    let mut twin = Twin::new(&log);
    twin.share(&mut log, 6);
    twin.release(&log);
    log.append(1, 8);
    assert!(matches!(log.relieve(), Relief::Spilled));
    twin.scribble();
    assert_eq!(Segment::new(STREAM, 0).find(twin.0.pool().volume().directory(), 0), None);
    log.check_from(0);
}

#[test]
fn a_sleep_has_no_limit_only_after_a_look_that_follows_the_grace() {
    let (bell, mut grace) = (crate::Bell::default(), crate::Grace::default());
    let mut limit_at = |millis| {
        let limit = grace.limit(&bell.arm(), std::time::Duration::from_millis(millis));
        limit.map(|limit| limit.as_millis())
    };
    assert_eq!([0, 4, 11, 11].map(&mut limit_at), [Some(10), Some(6), Some(0), None]);
    bell.ring_hastily();
    assert_eq!(limit_at(50), Some(10));
}

#[test]
fn memory_that_is_needed_at_every_lap_is_not_given_back() {
    let mut log = Log::new(0);
    log.writer.pool().want_snapshot_after(4 * SEGMENT_BYTES as u64);
    let kept = [(); 3].map(|()| {
        log.append(400, BODY);
        log.release_before(log.ends.len());
        log.append(8, BODY);
        log.pages()
    });
    assert!(kept[0] <= 16 && kept[2] >= 90, "{kept:?}");
}

#[test]
fn a_sender_to_many_asks_them_for_snapshots_before_it_must_spill() {
    let (ranks, log_memory) = (9, 128 * SEGMENT_BYTES as u64);
    let settings = Settings { ranks, log_memory, ..Settings::default() };
    let host = Arc::new(Host::create(settings, Descriptors::default()).unwrap().0);
    let pool = Pool::new(host.clone(), SENDER, VolumeId::Messages);
    let receivers = || host.ranks().skip(1);
    let mut writers: Vec<_> =
        receivers().map(|rank| (rank, Writer::new(pool.clone(), StreamId::To(rank)))).collect();
    let mut scatter = |rounds| {
        for _ in 0..rounds {
            for (rank, writer) in &mut writers {
                writer.append(Word::with_body(1, 0, BODY), |_| ());
                host.set_live(*rank, SENDER, writer.tail());
            }
        }
        receivers().filter(|&rank| host.signals(rank).snapshot_wanted.load(SeqCst)).count()
    };
    assert_eq!([scatter(40), scatter(16)], [0, 8]);
    assert_eq!(host.signals(SENDER).spill_wanted.load(SeqCst), 0);
}
