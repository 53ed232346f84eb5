//! Finds the keys for which a replay would put an older record after a newer one.

use foldhash::HashMap;

use super::KeyId;
use crate::Offset;
use crate::recovery::Records;
use crate::spill::{Sorter, Spill};

/// The size of the Bloom filter that keeps other keys' records off the disk.
const FILTER_WORDS: usize = 1 << 20;
/// The size of the one that keeps keys with a single record out of the sort. It fits the processor's cache.
const REPEATED_WORDS: usize = 1 << 16;

/// Beyond this many keys with a record that may be newer, the order of any record is in doubt.
const MOST_DOUBTFUL: usize = 500_000;

/// How the records of a key are put in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// By offset, in the partition with this number. A dead letter's origin has numbers of its own.
    Offset { log: u64 },
    /// By timestamp, across partitions and topics.
    Time,
}

/// A hash of a key and of its order, and where the record stands in that order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct KeyMark {
    /// The two lowest bits are flags, since there are very many marks.
    #[serde(with = "postcard::fixint::le")]
    hash: u64,
    place: i64,
}

const BY_TIME: u64 = 1;
const SHARED: u64 = 2;

impl KeyMark {
    pub fn new(key: KeyId, order: Order, place: i64) -> Self {
        let (log, by_time) = if let Order::Offset { log } = order { (log + 1, 0) } else { (0, BY_TIME) };
        let hash = (key.hash ^ log.wrapping_mul(0xff51_afd7_ed55_8ccd)) & !(BY_TIME | SHARED);
        Self { hash: hash | by_time | if key.is_shared { SHARED } else { 0 }, place }
    }
}

/// The records of a replay that are not their keys' latest.
#[derive(Debug, Default)]
pub struct Overtaken {
    /// For each key that would end on an older record, one of its records. That is so where a newer one is not replayed,
    /// or is in another partition, and so may be read first.
    pub at_risk: Records,
    pub superseded: Records,
    /// Records that only a timestamp calls newer than another of their key, where the log contradicts that timestamp.
    pub in_doubt: Records,
    /// Records that are followed by one with their Kafka key and another business key.
    pub sharing_kafka_key: Records,
}

/// Takes all the records that are to be replayed first, and then the other records.
pub struct NewerKeys {
    filter: Vec<u64>,
    /// A Bloom filter of the keys that may have more than one record.
    repeated: Vec<u64>,
    replayed: crate::spill::Queue<(KeyMark, (i32, Offset))>,
    /// Each with a replayed record's offset, and its partition of the source. At the same place in the order, another
    /// record comes first, and so is not newer.
    marks: Sorter<(KeyMark, Option<Offset>, i32)>,
    has_others: bool,
    /// By a mark's hash: the latest place of a record that may be newer, and its partition if that rules it out there.
    doubtful: HashMap<u64, (i64, Option<i32>)>,
}

fn slot(hash: u64) -> (usize, u64) {
    ((hash >> 2) as usize % FILTER_WORDS, 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
}

impl NewerKeys {
    pub fn new(spill: &Spill) -> Self {
        Self {
            filter: vec![0; FILTER_WORDS],
            repeated: vec![0; REPEATED_WORDS],
            replayed: spill.queue(),
            marks: spill.sorter(),
            has_others: false,
            doubtful: HashMap::default(),
        }
    }

    /// Takes many marks at once, so that their misses of the processor's cache overlap.
    pub fn add_replayed(&mut self, marks: &[(KeyMark, (i32, Offset))]) {
        for (word, bits) in marks.iter().map(|(mark, _)| slot(mark.hash)) {
            self.repeated[word % REPEATED_WORDS] |= if self.filter[word] & bits == bits { bits } else { 0 };
            self.filter[word] |= bits;
        }
        marks.iter().for_each(|one| self.replayed.push(*one));
    }

    /// False only if no replayed record has this key and order.
    pub fn may_have(&self, mark: KeyMark) -> bool {
        let (word, bits) = slot(mark.hash);
        self.filter[word] & bits == bits
    }

    /// `partition` is given for a record of the source.
    pub fn add_other(&mut self, mark: KeyMark, partition: Option<i32>) {
        if self.may_have(mark) {
            let (word, bits) = slot(mark.hash);
            self.repeated[word % REPEATED_WORDS] |= bits;
            self.marks.push((mark, None, partition.unwrap_or(-1)));
            self.has_others = true;
        }
    }

    /// Notes a record of the source that is stamped earlier than one before it in its partition, as by a slow clock.
    /// The mark has that later time.
    pub fn add_backdated(&mut self, mark: KeyMark, partition: i32) {
        self.add_doubtful(mark, Some(partition));
    }

    /// Notes a record with a business key by its Kafka key and offset, for where the former may not name a row.
    pub fn add_by_kafka_key(&mut self, mark: KeyMark) {
        if self.may_have(mark) {
            self.add_doubtful(mark, None);
        }
    }

    fn add_doubtful(&mut self, mark: KeyMark, partition: Option<i32>) {
        if self.doubtful.len() < MOST_DOUBTFUL {
            let (latest, own) = self.doubtful.entry(mark.hash).or_insert((mark.place, partition));
            (*latest, *own) = (mark.place.max(*latest), own.filter(|own| Some(*own) == partition));
        }
    }

    /// Sorting takes time. Unless `is_thorough`, it is left out where no other record has one of the keys.
    pub fn finish(&mut self, is_thorough: bool) -> Overtaken {
        let mut found = Overtaken::default();
        if !self.has_others && !is_thorough {
            return found;
        }
        for (mark, (partition, offset)) in self.replayed.by_ref() {
            let may_follow = |(latest, own): &(i64, Option<i32>)| *latest >= mark.place && *own != Some(partition);
            if self.doubtful.len() >= MOST_DOUBTFUL || self.doubtful.get(&mark.hash).is_some_and(may_follow) {
                let records = if mark.hash & BY_TIME == 0 { &mut found.sharing_kafka_key } else { &mut found.in_doubt };
                records.insert(partition, offset);
            }
            let (word, bits) = slot(mark.hash);
            if self.repeated[word % REPEATED_WORDS] & bits == bits {
                self.marks.push((mark, Some(offset), partition));
            }
        }
        let (mut history, mut marks) = (KeyHistory::default(), self.marks.sorted().peekable());
        while let Some((mark, offset, partition)) = marks.next() {
            history.push(mark, partition, offset, &mut found.superseded);
            if marks.peek().is_none_or(|(next, ..)| next.hash != mark.hash) {
                history.end().into_iter().for_each(|(partition, offset)| found.at_risk.insert(partition, offset));
            }
        }
        found.in_doubt = found.in_doubt.without(&found.superseded);
        found.sharing_kafka_key = found.sharing_kafka_key.without(&found.superseded);
        found
    }
}

/// Why a key would end on an older record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Risk {
    /// A newer record is not replayed. A still newer one that is replayed mends that.
    Overtaken,
    /// Two replayed records may be read in the wrong order.
    Race,
}

/// One key's records, taken oldest first.
#[derive(Default)]
struct KeyHistory {
    /// The replayed records that nothing has replaced yet.
    standing: Vec<(i32, Offset)>,
    last_replayed: Option<(i32, Offset)>,
    at_risk: Option<((i32, Offset), Risk)>,
}

impl KeyHistory {
    /// Only a replayed record has an offset.
    fn push(&mut self, mark: KeyMark, partition: i32, offset: Option<Offset>, superseded: &mut Records) {
        let (record, last) = (offset.map(|offset| (partition, offset)), self.standing.last().copied());
        let is_replaced = match last {
            None => true,
            Some(_) if record.is_some() && mark.hash & SHARED != 0 => false,
            // Within a partition offsets decide, and they have marks of their own.
            Some(last) => mark.hash & BY_TIME == 0 || partition != last.0,
        };
        // Dead letters are sent in the order in which they failed, which need not be that of their origin.
        let is_inverted = mark.hash & (BY_TIME | SHARED) == 0
            && record.zip(self.last_replayed).is_some_and(|(own, earlier)| own.0 != earlier.0 || own.1 < earlier.1);
        let race = self.at_risk.filter(|(_, risk)| *risk == Risk::Race);
        self.at_risk = match (record, last) {
            (None, last) => race.or(last.filter(|_| is_replaced).map(|last| (last, Risk::Overtaken))).or(self.at_risk),
            (Some(record), Some(last)) if is_replaced && record.0 != last.0 => Some((last, Risk::Race)),
            _ if is_inverted => self.last_replayed.map(|earlier| (earlier, Risk::Race)),
            (Some(_), _) => race,
        };
        if is_replaced {
            self.standing.drain(..).for_each(|(partition, offset)| superseded.insert(partition, offset));
        }
        self.standing.extend(record);
        self.last_replayed = record.or(self.last_replayed);
    }

    /// Makes way for the next key, and returns this one's record that is at risk.
    fn end(&mut self) -> Option<(i32, Offset)> {
        self.standing.clear();
        self.last_replayed = None;
        self.at_risk.take().map(|(record, _)| record)
    }
}
