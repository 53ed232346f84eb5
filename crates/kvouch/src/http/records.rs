//! `/api/v1/records`: from a window of an audit to its records, and on to a contract for them.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use kvouch_core::Timestamp;
use kvouch_core::finding::Counts;
use kvouch_store::{TrailKind, TrailQuery};
use schemars::JsonSchema;
use serde::Deserialize;

use super::api::{Asked, chosen};
use super::audits::{audit_of, check_group, stored_windows};
use super::recoveries::at_desk;
use super::{Problem, Site};
use crate::output::{RecordsJson, WindowFacts};

const MOST_WINDOWS: u32 = 1000;
const MOST_PAST_FINDINGS: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordsQuery {
    /// A cluster's name. It may be left out where the topic is audited on only one.
    cluster: Option<String>,
    /// An exact name.
    topic: String,
    /// An exact name. Without it, there are only the producers' findings.
    group: Option<String>,
    /// RFC 3339: records stamped then or later.
    since: Timestamp,
    /// RFC 3339: records stamped before then.
    until: Timestamp,
}

pub(super) async fn records(
    State(site): State<Site>,
    query: Asked<RecordsQuery>,
) -> Result<Json<RecordsJson>, Problem> {
    let Query(RecordsQuery { cluster, topic, group, since, until }) = query?;
    if since >= until {
        return Err(Problem::new(StatusCode::BAD_REQUEST, format!("`since`, {since}, is not before `until`, {until}")));
    }
    let audit = audit_of(&site, &chosen(&site, cluster.as_deref())?, &topic)?;
    let (overview, group) = (audit.overview(), group.as_deref());
    group.map_or(Ok(()), |name| check_group(&overview, name))?;
    let windows = stored_windows(&site, &audit, &overview, since.millis()..until.millis(), MOST_WINDOWS + 1).await?;
    let by_start = windows.chunk_by(|one, other| one.start == other.start);
    // Without the counts of all, nothing would tell that findings are lacking.
    if by_start.clone().count() > MOST_WINDOWS as usize {
        return Err(Problem::bad_request(format!(
            "the audit has more than {MOST_WINDOWS} windows in that time: ask for less"
        )));
    }
    let (mut logged, mut counts) = (0, Counts::default());
    for same in by_start.filter(|same| same[0].end <= Some(until)) {
        let own = same.iter().find(|window| window.group.as_ref().map(|(id, _)| &**id) == group);
        logged += same[0].log.logged;
        counts.add(own.map_or(&same[0].log.counts, |window| &window.counts));
    }
    let cluster = audit.cluster.clone();
    let stamped = at_desk(&site, |desk| async move { desk.stamped(&cluster, &topic, since..until).await }).await?;
    let (cluster, topic) = (&*audit.cluster, &*audit.topic);
    let mut facts = WindowFacts { cluster, topic, group, since, until, stamped, logged, counts, findings: Vec::new() };
    facts.add_shown(&overview);
    // An audit shows only its latest findings.
    if facts.lacks_findings() {
        let wanted = TrailQuery {
            cluster: Some(cluster.into()),
            kind: Some(TrailKind::Finding),
            topic: Some(topic.into()),
            since: Some(since),
            limit: MOST_PAST_FINDINGS,
            ..TrailQuery::default()
        };
        facts.add_past(site.store.trail(wanted).await?.iter().filter_map(|(_, json)| serde_json::from_str(json).ok()));
    }
    Ok(Json(facts.into()))
}
