//! Living with AddressSanitizer and its leak checker.

use crate::cpu::{self, Frame};
use crate::libraries;

pub fn is_present() -> bool {
    cpu::leak_checker() != 0
}

/// The leak checker asks the kernel itself for the process's id, and has a helper trace that
/// process. So it must get the real one.
pub fn is_caller(frame: &mut Frame) -> bool {
    is_present() && {
        let [ours, theirs] = [cpu::leak_checker(), frame.call_site()];
        libraries::any(|library| library.holds(ours) && library.holds(theirs))
    }
}
