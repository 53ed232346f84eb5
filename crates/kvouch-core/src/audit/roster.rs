//! A group's past and present members, as logged in `__consumer_offsets`, and which of them sent no receipts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::gap_bound::SKEW_MILLIS;
use super::session::{Session, Span};
use crate::{Offset, Text, Timestamp};

/// Beyond this, the members that left first are forgotten.
const MOST_FORMER: usize = 10_000;

/// A session's lifetime, and the time up to which it has been matched with a membership.
type Life = (Span, i64);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Roster {
    /// How far the group's partition of `__consumer_offsets` has been read.
    pub read_until: Option<Offset>,
    /// By member id: the client id, and when it joined.
    present: BTreeMap<Text, (Text, i64)>,
    former: Vec<(Text, Span)>,
}

impl Roster {
    pub fn join(&mut self, at: Timestamp, member_id: Text, client_id: Text) {
        self.present.entry(member_id).or_insert((client_id, at.millis()));
    }

    /// Ends the membership of each member for whose id `stays` is false.
    pub fn leave(&mut self, at: Timestamp, stays: impl Fn(&str) -> bool) {
        let left = self.present.extract_if(.., |member_id, _| !stays(member_id));
        self.former.extend(left.map(|(_, (client_id, from))| (client_id, Span { from, until: at.millis() })));
        self.former.drain(..self.former.len().saturating_sub(MOST_FORMER));
    }

    /// Updates the members from their present client ids. This is the fallback if `__consumer_offsets` can't be read.
    pub fn sample(&mut self, at: Timestamp, client_ids: &[Text]) {
        let id = |(index, own): (usize, &Text)| {
            format!("{}/{own}", client_ids[..index].iter().filter(|other| *other == own).count())
        };
        let members: BTreeMap<String, &Text> = client_ids.iter().enumerate().map(id).zip(client_ids).collect();
        self.leave(at, |id| members.contains_key(id));
        members.into_iter().for_each(|(id, client_id)| self.join(at, id.into(), client_id.clone()));
    }

    pub(super) fn forget(&mut self, before_millis: i64) {
        self.former.retain(|(_, stay)| stay.until >= before_millis);
    }

    /// The client id and time of membership of each member that no session accounts for.
    pub(super) fn without_receipts<'a>(&self, sessions: impl Iterator<Item = &'a Session>) -> Vec<(Text, Span)> {
        let mut clients: BTreeMap<&Text, (Vec<Span>, Vec<Life>)> = BTreeMap::new();
        let present = self.present.values().map(|(id, from)| (id, Span { from: *from, until: i64::MAX / 2 }));
        for (id, stay) in self.former.iter().map(|(id, stay)| (id, *stay)).chain(present) {
            clients.entry(id).or_default().0.push(stay);
        }
        for session in sessions {
            clients.entry(&session.client_id).and_modify(|(_, lives)| lives.push((session.life(), i64::MIN)));
        }
        let mut silent = Vec::new();
        for (id, (mut stays, mut lives)) in clients {
            stays.sort_by_key(|stay| stay.from);
            let is_unaccounted = |stay: &Span| {
                let can_be = |(life, taken_until): &&mut (Span, i64)| {
                    let overlaps = life.from < stay.until && stay.from < life.until;
                    overlaps && *taken_until <= stay.from && life.from - SKEW_MILLIS <= stay.from
                };
                let nearest = lives.iter_mut().filter(can_be).min_by_key(|(life, _)| life.until.abs_diff(stay.until));
                nearest.map(|(_, taken_until)| *taken_until = stay.until).is_none()
            };
            let unaccounted: Vec<Span> = stays.iter().copied().filter(is_unaccounted).collect();
            // If members share a client id, any of them may be the one without receipts.
            let is_suspect =
                |stay: &&Span| unaccounted.iter().any(|one| one.from < stay.until && stay.from < one.until);
            silent.extend(stays.iter().filter(is_suspect).map(|stay| (id.clone(), *stay)));
        }
        silent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_more_than_10_000_former_members_are_forgotten() {
        kvouch_testbed::capped(32, || {
            let mut roster = Roster::default();
            for member in 0..10_002 {
                roster.sample(Timestamp::from_millis(member), &[member.to_string().into()]);
            }
            assert_eq!((roster.former.len(), &*roster.former[0].0), (10_000, "1"));
        });
    }
}
