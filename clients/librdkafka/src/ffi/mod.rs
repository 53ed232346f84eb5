//! The boundary with C, and all of the plug-in's `unsafe`.

mod client;
mod clock;
mod conf;
mod hooks;
mod host;
mod producer;

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// No panic may unwind into the host. None if there was one.
#[inline]
fn guarded<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

/// Empty for null.
///
/// # Safety
/// `text` is null, or a C string that outlives `'a`.
#[inline]
unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn string(text: *const c_char) -> String {
    String::from_utf8_lossy(unsafe { bytes(text) }).into_owned()
}
