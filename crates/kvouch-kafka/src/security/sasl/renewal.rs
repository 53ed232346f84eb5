//! A credential that expires: fetched once for all connections, and renewed before its end.

use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use crate::error::{Error, Result};

/// How long a login waits for a renewal while the old credential would still do. The renewal then goes on alone.
const RENEWAL_WAIT: Duration = Duration::from_secs(2);
/// After a failure the source is left alone for this long, however many connections ask.
const PAUSE: Duration = Duration::from_secs(1);
/// With less left than this, a credential might end on its way to the broker.
const MARGIN: Duration = Duration::from_millis(500);

/// Times are the wall clock's, which runs on while a machine sleeps.
#[derive(Clone)]
pub(super) struct Lease<T> {
    pub value: T,
    renew_at: SystemTime,
    ends_at: SystemTime,
}

impl<T> Lease<T> {
    /// A lease is renewed at half its life. A broker ends a session with its token, so no session is shorter than that.
    pub fn new(value: T, life: Duration) -> Self {
        let (now, life) = (SystemTime::now(), life.min(Duration::from_secs(86_400)));
        Self { value, renew_at: now + life / 2, ends_at: now + life }
    }
}

pub(super) struct CredentialCache<T>(Mutex<State<T>>);

struct State<T> {
    lease: Option<Lease<T>>,
    fetching: Option<JoinHandle<Result<Lease<T>>>>,
    last_failure: Option<(Instant, Error)>,
}

impl<T: Clone + Send + 'static> CredentialCache<T> {
    pub fn new() -> Self {
        Self(Mutex::new(State { lease: None, fetching: None, last_failure: None }))
    }

    pub async fn get<F>(&self, fetch: impl FnOnce() -> F) -> Result<T>
    where
        F: Future<Output = Result<Lease<T>>> + Send + 'static,
    {
        let mut state = self.0.lock().await;
        if let Some(finished) = state.fetching.take_if(|task| task.is_finished())
            && let Ok(Ok(lease)) = finished.await
        {
            state.lease = Some(lease);
        }
        if let Some(lease) = state.lease.as_ref().filter(|lease| SystemTime::now() < lease.renew_at) {
            return Ok(lease.value.clone());
        }
        if let Some((_, error)) = state.last_failure.as_ref().filter(|(at, _)| at.elapsed() < PAUSE) {
            return state.fall_back(error);
        }
        let patience = state.left().map_or(Duration::MAX, |left| RENEWAL_WAIT.min(left / 2));
        let task = state.fetching.get_or_insert_with(|| tokio::spawn(fetch()));
        let late = || Error::security("a new credential did not arrive in time", "check the identity provider");
        let outcome = match timeout(patience, task).await {
            Ok(joined) => {
                state.fetching = None;
                joined.unwrap_or_else(|_| Err(late()))
            }
            Err(_) => Err(late()),
        };
        match outcome {
            Ok(lease) => Ok(state.lease.insert(lease).value.clone()),
            Err(error) => {
                state.last_failure = Some((Instant::now(), error.clone()));
                state.fall_back(&error).inspect(|_| tracing::warn!("{error}; the last credential is still valid"))
            }
        }
    }

    /// After a broker's refusal: the credential may have been revoked, so the next login asks for another.
    pub async fn renew_soon(&self) {
        if let Some(lease) = &mut self.0.lock().await.lease {
            lease.renew_at = lease.renew_at.min(SystemTime::now() + PAUSE);
        }
    }
}

impl<T: Clone> State<T> {
    fn left(&self) -> Option<Duration> {
        self.lease.as_ref()?.ends_at.duration_since(SystemTime::now() + MARGIN).ok()
    }

    fn fall_back(&self, error: &Error) -> Result<T> {
        self.left().and(self.lease.as_ref()).map(|lease| lease.value.clone()).ok_or_else(|| error.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    async fn holding(renew_in: i64, ends_in: i64) -> CredentialCache<&'static str> {
        let at =
            |seconds| SystemTime::try_from(jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds)).unwrap();
        let renewed = CredentialCache::new();
        renewed.0.lock().await.lease = Some(Lease { value: "old", renew_at: at(renew_in), ends_at: at(ends_in) });
        renewed
    }

    #[tokio::test]
    async fn the_old_credential_serves_until_half_its_life_or_while_the_source_is_down() {
        for (renew_in, ends_in, source_is_up, expected, why) in [
            (60, 120, true, Some("old"), "it is young"),
            (-1, 60, true, Some("new"), "it is past half its life"),
            (-1, 60, false, Some("old"), "the source is down"),
            (-60, -1, false, None, "it has expired"),
        ] {
            let fetched = if source_is_up { Ok(Lease::new("new", HOUR)) } else { Err(Error::security("down", "wait")) };
            assert_eq!(holding(renew_in, ends_in).await.get(|| ready(fetched)).await.ok(), expected, "{why}");
        }
    }

    #[tokio::test]
    async fn a_source_that_hangs_does_not_hold_up_a_login() {
        assert_eq!(holding(-1, 600).await.get(pending).await.ok(), Some("old"));
    }
}
