//! librdkafka's configuration objects.

use std::ffi::{CString, c_char};
use std::ptr::null_mut;

use super::host::{CONF_OK, Host, RawConf, Text};
use super::string;
use crate::settings::is_inherited;

/// Room for one of librdkafka's error messages.
pub type Reason = [c_char; 512];

/// One that we own.
pub struct Conf {
    host: Host,
    pub raw: RawConf,
}

// SAFETY: a configuration is tied to no thread.
unsafe impl Send for Conf {}

/// # Safety
/// `conf` is a live configuration of `host`.
pub unsafe fn get(host: &Host, conf: RawConf, name: &str) -> Option<String> {
    let (name, mut size) = (CString::new(name).ok()?, 0);
    unsafe {
        ((host.conf_get)(conf, name.as_ptr(), null_mut(), &mut size) == CONF_OK).then_some(())?;
        let mut value: Vec<c_char> = vec![0; size + 1];
        ((host.conf_get)(conf, name.as_ptr(), value.as_mut_ptr(), &mut size) == CONF_OK).then(|| string(value.as_ptr()))
    }
}

impl Conf {
    /// The connection and security settings of `client`, and none of its callbacks or plug-ins.
    ///
    /// # Safety
    /// `client` is a live configuration of `host`. librdkafka wipes its secrets once the client has started.
    pub unsafe fn inherit(host: Host, client: RawConf, is_elsewhere: bool) -> Self {
        let mut count = 0;
        unsafe {
            // A copy can only be told what to leave out. A dump names all that is set, but for the interceptors.
            let dump = (host.conf_dump)(client, &mut count);
            let names = std::slice::from_raw_parts(dump, count).iter().step_by(2).copied();
            let left_out: Vec<Text> = names
                .filter(|name| !is_inherited(&string(*name), is_elsewhere))
                .chain([c"interceptors".as_ptr()])
                .collect();
            let raw = (host.conf_dup_filter)(client, left_out.len(), left_out.as_ptr());
            (host.conf_dump_free)(dump, count);
            Self { host, raw }
        }
    }

    pub fn copy(&self) -> Self {
        // SAFETY: `raw` is live.
        Self { host: self.host, raw: unsafe { (self.host.conf_dup)(self.raw) } }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        // SAFETY: `raw` is live.
        unsafe { get(&self.host, self.raw, name) }
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let (name, value, mut why): (_, _, Reason) = (text(name)?, text(value)?, [0; _]);
        // SAFETY: `raw` is live, and the length is the buffer's.
        unsafe {
            let result = (self.host.conf_set)(self.raw, name.as_ptr(), value.as_ptr(), why.as_mut_ptr(), why.len());
            if result == CONF_OK { Ok(()) } else { Err(string(why.as_ptr())) }
        }
    }
}

impl Drop for Conf {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { (self.host.conf_destroy)(self.raw) }
    }
}
