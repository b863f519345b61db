//! Conversions between C and Fortran handles.

/// Every handle but a file's is the same integer in both languages.
pub fn same(handle: i32) -> i32 {
    handle
}

/// `MPI_FILE_NULL` is the only file handle there is.
pub fn file_c2f(_file: usize) -> i32 {
    0
}

pub fn file_f2c(_file: i32) -> usize {
    0
}
