//! What can go wrong, in words that name the broker or the right that is missing.

use std::fmt;

use kacrab_protocol::generated::ErrorCode;
use kvouch_core::Text;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    Unreachable,
    TimedOut,
    /// What answered is not Kafka, or its reply is malformed.
    Protocol,
    /// TLS or SASL failed. Trying again would not help.
    Security,
    Denied,
    Unsupported,
    /// The leader or coordinator has moved, or is not ready. Asking again may help.
    Moved,
    /// A quota has the broker keep us waiting for longer than the time-out.
    Throttled,
    NotFound,
    OutOfRange,
    Other,
}

/// An error is cheap to clone, since one failure can be the answer for thousands of partitions.
#[derive(Debug, Clone)]
pub struct Error(std::sync::Arc<Parts>);

#[derive(Debug, Clone)]
struct Parts {
    kind: ErrorKind,
    message: Text,
    hint: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<Text>) -> Self {
        Self(Parts { kind, message: message.into(), hint: None }.into())
    }

    /// A failure of TLS or SASL, with what to do about it.
    pub(crate) fn security(message: impl Into<Text>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::Security, message).with_hint(hint)
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self(Parts { hint: Some(hint.into()), ..Parts::clone(&self.0) }.into())
    }

    /// Turns an error code into an error. `action` completes "could not …", and `needs` names the ACL for it.
    pub(crate) fn check(code: i16, action: impl fmt::Display, needs: impl fmt::Display) -> Result<()> {
        use ErrorCode::*;
        if code == 0 {
            return Ok(());
        }
        let code = ErrorCode::from(code);
        let kind = match code {
            TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed => {
                return Err(Self::new(ErrorKind::Denied, format!("not allowed to {action}: that needs {needs}")));
            }
            UnsupportedVersion => ErrorKind::Unsupported,
            GroupIdNotFound | InvalidTopicException => ErrorKind::NotFound,
            OffsetOutOfRange => ErrorKind::OutOfRange,
            // Java's client retries these too, and the library's list lacks them.
            KafkaStorageError
            | FencedLeaderEpoch
            | UnknownLeaderEpoch
            | ListenerNotFound
            | InconsistentTopicId
            | ConcurrentTransactions => ErrorKind::Moved,
            _ if code.is_retriable() => ErrorKind::Moved,
            _ => ErrorKind::Other,
        };
        Err(Self::new(kind, format!("could not {action}: the broker answered {code:?}")))
    }

    pub(crate) fn omitted() -> Self {
        Self::new(ErrorKind::Protocol, "the broker left it out of its reply")
    }

    /// Whether a change of leader could be the cause, so that trying again may help.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.kind(), ErrorKind::Moved | ErrorKind::Unreachable | ErrorKind::TimedOut)
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn message(&self) -> Text {
        self.0.message.clone()
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.message.fmt(f)
    }
}

impl std::error::Error for Error {}
