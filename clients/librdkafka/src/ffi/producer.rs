//! The receipts' own producer, made by the host's librdkafka.

use std::cell::RefCell;
use std::ffi::{CString, c_int};
use std::ptr::null_mut;
use std::rc::Rc;
use std::time::Duration;

use super::conf::{Conf, Reason};
use super::host::{Code, Host, Kafka, Message, NO_ERROR, Opaque, Text, Topic};
use super::{guarded, string};
use crate::reporter::Outcome;

const PRODUCER: c_int = 0;
const ANY_PARTITION: i32 = -1;
const COPY: c_int = 0x2;
const PURGE_ALL_WITHOUT_WAITING: c_int = 0x1 | 0x2 | 0x4;
const ALL_BROKERS_DOWN: Code = -187;

/// What its callbacks have told, which run only inside [`Producer::outcomes`].
#[derive(Default)]
struct Inbox {
    deliveries: Vec<Code>,
    /// Why a connection failed. A receipt only times out.
    trouble: Option<String>,
}

pub struct Producer {
    host: Host,
    kafka: Kafka,
    topic: Topic,
    inbox: Rc<RefCell<Inbox>>,
}

// SAFETY: librdkafka's handles are tied to no thread, and the `Rc` is never cloned: it only keeps the inbox in place.
unsafe impl Send for Producer {}

impl Producer {
    pub fn open(host: Host, conf: Conf, topic: &str) -> Result<Self, String> {
        let setting = |name| conf.get(name).unwrap_or_default().to_ascii_lowercase();
        if setting("security.protocol").starts_with("sasl")
            && setting("sasl.mechanisms") == "oauthbearer"
            && setting("sasl.oauthbearer.method") != "oidc"
            && setting("enable.sasl.oauthbearer.unsecure.jwt") != "true"
        {
            return Err("the application's OAuth callback can't serve them; set kvouch.receipts.sasl.*".into());
        }
        let name = CString::new(topic).map_err(|error| error.to_string())?;
        let (inbox, mut why): (Rc<RefCell<Inbox>>, Reason) = (Rc::default(), [0; _]);
        // SAFETY: `conf` is live, and passes to the client if one is made. The inbox outlives that client.
        unsafe {
            (host.conf_set_opaque)(conf.raw, Rc::as_ptr(&inbox).cast_mut().cast());
            (host.conf_set_dr_msg_cb)(conf.raw, on_delivery);
            (host.conf_set_error_cb)(conf.raw, on_error);
            let kafka = (host.new)(PRODUCER, conf.raw, why.as_mut_ptr(), why.len());
            if kafka.is_null() {
                return Err(string(why.as_ptr()));
            }
            std::mem::forget(conf);
            let producer = Self { host, kafka, topic: (host.topic_new)(kafka, name.as_ptr(), null_mut()), inbox };
            if producer.topic.is_null() { Err(host.describe((host.last_error)())) } else { Ok(producer) }
        }
    }

    pub fn send(&self, key: &[u8], value: &[u8]) -> Outcome {
        let host = &self.host;
        // SAFETY: the topic is live, and both slices are copied.
        unsafe {
            match (host.produce)(
                self.topic,
                ANY_PARTITION,
                COPY,
                value.as_ptr(),
                value.len(),
                key.as_ptr(),
                key.len(),
                null_mut(),
            ) {
                0 => Ok(()),
                _ => Err(host.describe((host.last_error)())),
            }
        }
    }

    pub fn outcomes(&self, patience: Duration) -> Vec<Outcome> {
        // SAFETY: the client is live.
        unsafe { (self.host.poll)(self.kafka, patience.as_millis() as c_int) };
        let Inbox { deliveries, trouble } = &mut *self.inbox.borrow_mut();
        let outcome = |code| match (code, trouble.take()) {
            (NO_ERROR, _) => Ok(()),
            (_, None) => Err(self.host.describe(code)),
            (_, Some(trouble)) => Err(format!("{} ({trouble})", self.host.describe(code))),
        };
        deliveries.drain(..).map(outcome).collect()
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and are not used again.
        unsafe {
            (self.host.purge)(self.kafka, PURGE_ALL_WITHOUT_WAITING);
            if !self.topic.is_null() {
                (self.host.topic_destroy)(self.topic);
            }
            (self.host.destroy)(self.kafka);
        }
    }
}

unsafe extern "C" fn on_delivery(_: Kafka, message: *const Message, inbox: Opaque) {
    guarded(|| unsafe { (*inbox.cast::<RefCell<Inbox>>()).borrow_mut().deliveries.push((*message).err) });
}

unsafe extern "C" fn on_error(_: Kafka, code: Code, why: Text, inbox: Opaque) {
    // That one follows each failure, and says less.
    if code != ALL_BROKERS_DOWN {
        guarded(|| unsafe { (*inbox.cast::<RefCell<Inbox>>()).borrow_mut().trouble = Some(string(why)) });
    }
}
