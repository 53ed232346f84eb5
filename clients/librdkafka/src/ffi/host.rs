//! The librdkafka that loaded the plug-in: its types, and its functions, which are looked up at run time.
//!
//! Linking one would bring a second librdkafka into a process whose own is private, as in a Python wheel.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use libc::{Dl_info, RTLD_LAZY, RTLD_NODELETE, RTLD_NOLOAD};

/// `rd_kafka_t`, `rd_kafka_conf_t`, `rd_kafka_topic_t`, and a pointer of ours that librdkafka hands back.
pub type Kafka = *mut c_void;
pub type RawConf = *mut c_void;
pub type Topic = *mut c_void;
pub type Opaque = *mut c_void;
pub type Text = *const c_char;

/// `rd_kafka_resp_err_t`.
pub type Code = c_int;
pub const NO_ERROR: Code = 0;

/// `rd_kafka_conf_res_t`.
pub const CONF_OK: c_int = 0;
pub const CONF_UNKNOWN: c_int = -2;

/// `rd_kafka_message_t`.
#[repr(C)]
pub struct Message {
    pub err: Code,
    pub topic: Topic,
    pub partition: i32,
    pub value: *const u8,
    pub value_size: usize,
    pub key: *const u8,
    pub key_size: usize,
    pub offset: i64,
    private: Opaque,
}

/// `rd_kafka_topic_partition_t`.
#[repr(C)]
pub struct Partition {
    pub topic: Text,
    pub partition: i32,
    pub offset: i64,
    metadata: Opaque,
    metadata_size: usize,
    opaque: Opaque,
    pub err: Code,
    private: Opaque,
}

/// `rd_kafka_topic_partition_list_t`.
#[repr(C)]
pub struct Partitions {
    pub count: c_int,
    capacity: c_int,
    pub first: *const Partition,
}

type OnConfSet = unsafe extern "C" fn(RawConf, Text, Text, *mut c_char, usize, Opaque) -> c_int;
type OnConfDestroy = unsafe extern "C" fn(Opaque) -> Code;
type OnNew = unsafe extern "C" fn(Kafka, RawConf, Opaque, *mut c_char, usize) -> Code;
type OnDestroy = unsafe extern "C" fn(Kafka, Opaque) -> Code;
type OnThreadStart = unsafe extern "C" fn(Kafka, c_int, Text, Opaque) -> Code;
type OnMessage = unsafe extern "C" fn(Kafka, *const Message, Opaque) -> Code;
type OnCommit = unsafe extern "C" fn(Kafka, *const Partitions, Code, Opaque) -> Code;

macro_rules! host {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// Each is named as in `rdkafka.h`, less `rd_kafka_`.
        #[derive(Clone, Copy)]
        pub struct Host {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Host {
            fn resolve(find: impl Fn(&str) -> Result<*mut c_void, String>) -> Result<Self, String> {
                // SAFETY: these are the signatures in `rdkafka.h`, whose ABI is stable.
                Ok(Self {$($name: unsafe {
                    std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) $(-> $result)?>(
                        find(stringify!($name).trim_start_matches("r#"))?,
                    )
                },)*})
            }
        }
    };
}

host! {
    conf_interceptor_add_on_conf_set(RawConf, Text, OnConfSet, Opaque) -> Code;
    conf_interceptor_add_on_conf_destroy(RawConf, Text, OnConfDestroy, Opaque) -> Code;
    conf_interceptor_add_on_new(RawConf, Text, OnNew, Opaque) -> Code;
    interceptor_add_on_thread_start(Kafka, Text, OnThreadStart, Opaque) -> Code;
    interceptor_add_on_send(Kafka, Text, OnMessage, Opaque) -> Code;
    interceptor_add_on_acknowledgement(Kafka, Text, OnMessage, Opaque) -> Code;
    interceptor_add_on_consume(Kafka, Text, OnMessage, Opaque) -> Code;
    interceptor_add_on_commit(Kafka, Text, OnCommit, Opaque) -> Code;
    interceptor_add_on_destroy(Kafka, Text, OnDestroy, Opaque) -> Code;
    conf_get(RawConf, Text, *mut c_char, *mut usize) -> c_int;
    conf_set(RawConf, Text, Text, *mut c_char, usize) -> c_int;
    conf_dump(RawConf, *mut usize) -> *const Text;
    conf_dump_free(*const Text, usize);
    conf_dup(RawConf) -> RawConf;
    conf_dup_filter(RawConf, usize, *const Text) -> RawConf;
    conf_destroy(RawConf);
    conf_set_opaque(RawConf, Opaque);
    conf_set_dr_msg_cb(RawConf, unsafe extern "C" fn(Kafka, *const Message, Opaque));
    conf_set_error_cb(RawConf, unsafe extern "C" fn(Kafka, Code, Text, Opaque));
    new(c_int, RawConf, *mut c_char, usize) -> Kafka;
    destroy(Kafka);
    r#type(Kafka) -> c_int;
    clusterid(Kafka, c_int) -> *mut c_char;
    mem_free(Kafka, *mut c_void);
    topic_new(Kafka, Text, *mut c_void) -> Topic;
    topic_destroy(Topic);
    topic_name(Topic) -> Text;
    message_timestamp(*const Message, *mut c_int) -> i64;
    produce(Topic, i32, c_int, *const u8, usize, *const u8, usize, Opaque) -> c_int;
    poll(Kafka, c_int) -> c_int;
    purge(Kafka, c_int) -> Code;
    last_error() -> Code;
    err2str(Code) -> Text;
}

impl Host {
    /// The library whose code has called ours. Both stay loaded from now on: librdkafka unloads a plug-in with its last
    /// client, when our thread may still run.
    pub fn of_caller() -> Result<Self, String> {
        let own = object_at(Self::of_caller as *const c_void).ok_or("the plug-in cannot find itself")?;
        let mut frames = [std::ptr::null_mut(); 32];
        // SAFETY: the length is the buffer's.
        let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
        let objects = frames.iter().take(depth.max(0) as usize).filter_map(|frame| object_at(*frame));
        let is_own = |object: &Dl_info| object.dli_fbase == own.dli_fbase;
        let caller = objects.skip_while(|object| !is_own(object)).find(|object| !is_own(object));
        let caller = caller.ok_or("the plug-in cannot find its caller")?;
        // SAFETY: the names come from the loader, and with `RTLD_NOLOAD` no code runs.
        let [_, library] = [own, caller]
            .map(|object| unsafe { libc::dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) });
        // A program can't be opened by its name, but may export a librdkafka that is linked into it.
        let library = if library.is_null() { libc::RTLD_DEFAULT } else { library };
        Self::resolve(|name| {
            let symbol = format!("rd_kafka_{name}\0");
            let symbol = CStr::from_bytes_with_nul(symbol.as_bytes()).map_err(|error| error.to_string())?;
            // SAFETY: the handle is open.
            let function = unsafe { libc::dlsym(library, symbol.as_ptr()) };
            let is_callers = object_at(function).is_some_and(|object| object.dli_fbase == caller.dli_fbase);
            let why = || format!("librdkafka does not export rd_kafka_{name}: it is too old, or linked statically");
            is_callers.then_some(function).ok_or_else(why)
        })
    }

    pub fn describe(&self, code: Code) -> String {
        // SAFETY: it returns a C string for any code.
        unsafe { super::string((self.err2str)(code)) }
    }
}

fn object_at(address: *const c_void) -> Option<Dl_info> {
    let mut object = MaybeUninit::uninit();
    // SAFETY: it takes any address, and fills in `object` where it succeeds.
    unsafe { (libc::dladdr(address, object.as_mut_ptr()) != 0).then(|| object.assume_init()) }
}
