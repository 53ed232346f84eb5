//! What librdkafka calls. Each hook trusts its arguments to be as `rdkafka.h` describes them.
//!
//! There is no `on_conf_dup`: a copy of a configuration loads the plug-in by itself, and is then given our settings
//! again. So the receipts' producer, whose copy leaves out the plug-in's path, is not audited.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;

use super::client::Client;
use super::host::{CONF_OK, CONF_UNKNOWN, Code, Host, Kafka, Message, NO_ERROR, Opaque, Partitions, RawConf, Text};
use super::{bytes, guarded, string};
use crate::entry::{NO_TIMESTAMP, Record};
use crate::settings::Settings;
use crate::warn;

const NAME: Text = c"kvouch".as_ptr();
const CONSUMER: c_int = 1;
const MAIN_THREAD: c_int = 0;
const PURGED_FROM_QUEUE: Code = -152;

thread_local! {
    static IS_LIBRDKAFKAS_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Lives as long as one configuration, and so outlives the threads of the client that is made from it.
struct Plugin {
    host: Host,
    settings: Mutex<Settings>,
    client: Mutex<Option<Arc<Client>>>,
}

/// A client that can't be audited still works.
fn attempt(step: impl FnOnce() -> Result<(), String>) -> Code {
    guarded(|| step().map_err(|why| warn(&format!("cannot start auditing; this client sends no receipts: {why}"))));
    NO_ERROR
}

/// The entry point, which librdkafka calls when `plugin.library.paths` is set.
///
/// # Safety
/// The caller is librdkafka, and `conf` a live configuration of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn conf_init(conf: RawConf, _: *mut Opaque, _: *mut c_char, _: usize) -> Code {
    attempt(|| unsafe {
        let host = Host::of_caller()?;
        let plugin = Box::into_raw(Box::new(Plugin { host, settings: Mutex::default(), client: Mutex::default() }));
        if (host.conf_interceptor_add_on_conf_set)(conf, NAME, on_conf_set, plugin.cast()) == NO_ERROR {
            (host.conf_interceptor_add_on_new)(conf, NAME, on_new, plugin.cast());
            (host.conf_interceptor_add_on_conf_destroy)(conf, NAME, on_conf_destroy, plugin.cast());
        } else {
            // The path was set twice, and the first time counts.
            drop(Box::from_raw(plugin));
        }
        Ok(())
    })
}

unsafe extern "C" fn on_conf_set(
    _: RawConf,
    name: Text,
    value: Text,
    _: *mut c_char,
    _: usize,
    plugin: Opaque,
) -> c_int {
    let is_ours = guarded(|| unsafe {
        let name = string(name);
        name.starts_with("kvouch.") && (*plugin.cast::<Plugin>()).settings.lock().set(&name, &string(value))
    });
    if is_ours == Some(true) { CONF_OK } else { CONF_UNKNOWN }
}

unsafe extern "C" fn on_conf_destroy(plugin: Opaque) -> Code {
    guarded(|| drop(unsafe { Box::from_raw(plugin.cast::<Plugin>()) }));
    NO_ERROR
}

unsafe extern "C" fn on_new(kafka: Kafka, conf: RawConf, plugin: Opaque, _: *mut c_char, _: usize) -> Code {
    attempt(|| unsafe {
        let Plugin { host, settings, client: slot } = &*plugin.cast::<Plugin>();
        let is_consumer = (host.r#type)(kafka) == CONSUMER;
        let Some(client) = Client::new(*host, conf, is_consumer, &settings.lock())? else { return Ok(()) };
        // A configuration is used again only if its last client failed to start, and is gone.
        let client: Opaque = Arc::as_ptr(slot.lock().insert(client.into())).cast_mut().cast();
        (host.interceptor_add_on_destroy)(kafka, NAME, on_destroy, client);
        (host.interceptor_add_on_thread_start)(kafka, NAME, on_thread_start, client);
        if is_consumer {
            (host.interceptor_add_on_consume)(kafka, NAME, on_consume, client);
            (host.interceptor_add_on_commit)(kafka, NAME, on_commit, client);
        } else {
            (host.interceptor_add_on_send)(kafka, NAME, on_send, client);
            (host.interceptor_add_on_acknowledgement)(kafka, NAME, on_acknowledgement, client);
        }
        Ok(())
    })
}

/// In `on_new` the client is half made, and may yet fail. And a thread that starts here inherits a mask that leaves the
/// application's signals to the application.
unsafe extern "C" fn on_thread_start(kafka: Kafka, thread: c_int, _: Text, client: Opaque) -> Code {
    attempt(|| {
        IS_LIBRDKAFKAS_THREAD.set(true);
        if thread == MAIN_THREAD { unsafe { (*client.cast::<Client>()).start(kafka) } } else { Ok(()) }
    })
}

/// It runs on the client's main thread, after a consumer's last commit. So it never runs in the child of a fork.
unsafe extern "C" fn on_destroy(_: Kafka, client: Opaque) -> Code {
    guarded(|| unsafe { (*client.cast::<Client>()).close() });
    NO_ERROR
}

unsafe extern "C" fn on_send(_: Kafka, message: *const Message, client: Opaque) -> Code {
    let (message, client) = unsafe { (&*message, &*client.cast::<Client>()) };
    guarded(|| client.unanswered.sent(message.topic.addr(), || unsafe { topic(&client.host, message) }));
    NO_ERROR
}

/// It runs when the broker answers, whether or not the application asks for delivery reports.
unsafe extern "C" fn on_acknowledgement(_: Kafka, message: *const Message, client: Opaque) -> Code {
    let (message, client) = unsafe { (&*message, &*client.cast::<Client>()) };
    client.unanswered.answered();
    entering(client, || match message.err {
        NO_ERROR => {
            let (handle, record) = (message.topic.addr(), unsafe { without_topic(&client.host, message) });
            if !client.session.acknowledged_alike(handle, &record) {
                client.has_a_record();
                let topic = unsafe { topic(&client.host, message) };
                client.session.acknowledged(handle, Record { topic, ..record }, message.offset);
            }
        }
        // Any other failure is a refusal by `produce` itself, which sent nothing. That of a batch comes in the
        // application's own struct, whose topic may be any bytes.
        code if IS_LIBRDKAFKAS_THREAD.get() || code == PURGED_FROM_QUEUE => {
            client.session.failed(unsafe { topic(&client.host, message) });
        }
        _ => {}
    })
}

/// It runs as a record is handed over, not when it is fetched. But a batch that is still filling loses its records at a
/// rebalance, a seek or a pause, and no hook tells of that.
unsafe extern "C" fn on_consume(_: Kafka, message: *const Message, client: Opaque) -> Code {
    let (message, client) = unsafe { (&*message, &*client.cast::<Client>()) };
    entering(client, || {
        if message.err == NO_ERROR && message.offset >= 0 {
            client.has_a_record();
            let (topic, record) = unsafe { (topic(&client.host, message), without_topic(&client.host, message)) };
            client.session.received(Record { topic, ..record });
        }
    })
}

/// It also runs for a commit that failed, in whole or in part.
unsafe extern "C" fn on_commit(_: Kafka, offsets: *const Partitions, code: Code, client: Opaque) -> Code {
    guarded(|| unsafe {
        let Some(offsets) = offsets.as_ref().filter(|offsets| code == NO_ERROR && offsets.count > 0) else { return };
        for one in std::slice::from_raw_parts(offsets.first, offsets.count as usize) {
            if let (NO_ERROR, Ok(partition), Ok(offset)) = (one.err, one.partition.try_into(), one.offset.try_into()) {
                (*client.cast::<Client>()).session.committed(bytes(one.topic), partition, offset);
            }
        }
    });
    NO_ERROR
}

#[inline]
fn entering(client: &Client, enter: impl FnOnce()) -> Code {
    guarded(enter).or_else(|| guarded(|| client.session.missed()));
    NO_ERROR
}

#[inline]
unsafe fn topic<'a>(host: &Host, message: &'a Message) -> &'a [u8] {
    if message.topic.is_null() { &[] } else { unsafe { bytes((host.topic_name)(message.topic)) } }
}

#[inline]
unsafe fn without_topic<'a>(host: &Host, message: &'a Message) -> Record<'a> {
    unsafe {
        Record {
            topic: &[],
            partition: message.partition as u32,
            offset: message.offset as u64,
            timestamp: (host.message_timestamp)(message, null_mut()).max(NO_TIMESTAMP),
            key_size: (!message.key.is_null()).then_some(message.key_size),
            value: (!message.value.is_null()).then(|| std::slice::from_raw_parts(message.value, message.value_size)),
        }
    }
}
