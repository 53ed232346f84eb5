//! Questions from one instance to another, and their answers. None of them need last: the asker can work it out alone.

use std::hash::{BuildHasher, RandomState};

use kvouch_core::Text;

use crate::snapshots::NOW_MILLIS;
use crate::sql::{Statement, Value};
use crate::{Store, StoreError};

/// A runner or an asker that is silent for longer is taken to be gone.
const SILENCE_MILLIS: i64 = 10_000;
const FORGOTTEN_AFTER_MILLIS: i64 = 60_000;

/// Of a runner or an errand. It is random, since a crash empties these tables and would start a sequence over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(i64);

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Awaited,
    Given(Vec<u8>),
    /// Its runner is gone, or the errand is.
    Never,
}

impl Token {
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(()) as i64)
    }

    fn value(self) -> Value {
        Value::Int(self.0)
    }
}

fn within(millis: i64, column: &str) -> String {
    format!("abs({NOW_MILLIS} - {column}) <= {millis}")
}

/// A row that a paused instance has locked is passed over, so that it holds up no other.
fn unlocked(table: &str, condition: &str) -> String {
    format!("id IN (SELECT id FROM {table} WHERE {condition} FOR UPDATE SKIP LOCKED)")
}

fn delete(table: &str, condition: &str, parameters: impl Into<Vec<Value>>) -> Statement {
    Statement::once(format!("DELETE FROM {table} WHERE {}", unlocked(table, condition)), parameters)
}

impl Store {
    /// Says which partitions of each cluster's topics it reads from now on. It also clears away what others have left.
    pub async fn enlist(&self, runner: Token, dealt: Vec<(Text, Text, Vec<u8>)>) -> Result<(), StoreError> {
        let row = |(cluster, topic, partitions): (Text, Text, _)| {
            vec![Value::name(&cluster), Value::name(&topic), runner.value(), Value::Bytes(partitions)]
        };
        let is_forgotten = |column| format!("NOT {}", within(FORGOTTEN_AFTER_MILLIS, column));
        let statements = vec![
            delete("kvouch_errand", &is_forgotten("asked_millis"), []),
            delete("kvouch_runner", &format!("id = $1 OR {}", is_forgotten("heard_millis")), [runner.value()]),
            Statement::once(format!("INSERT INTO kvouch_runner VALUES ($1, {NOW_MILLIS})"), [runner.value()]),
            Statement::each("INSERT INTO kvouch_dealt VALUES ($1, $2, $3, $4)", dealt.into_iter().map(row)),
        ];
        self.transact(statements).await.map(drop)
    }

    pub async fn resign(&self, runner: Token) -> Result<(), StoreError> {
        self.transact(vec![delete("kvouch_runner", "id = $1", [runner.value()])]).await.map(drop)
    }

    /// Those that are there, each with its partitions.
    pub async fn runners(&self, cluster: &str, topic: &str) -> Result<Vec<(Token, Vec<u8>)>, StoreError> {
        let sql = format!(
            "SELECT runner, partitions FROM kvouch_dealt JOIN kvouch_runner ON id = runner \
             WHERE cluster = $1 AND topic = $2 AND {} ORDER BY runner",
            within(SILENCE_MILLIS, "heard_millis")
        );
        let asking = Statement::once(sql, [Value::name(cluster), Value::name(topic)]);
        self.select(asking, |row| Some((Token(row[0].int()?), row[1].take_bytes()?))).await
    }

    /// Those whose answers are awaited. It shows that the runner is there, and is `Fenced` if that must enlist again.
    pub async fn errands(&self, runner: Token) -> Result<Vec<Token>, StoreError> {
        let heard = format!("UPDATE kvouch_runner SET heard_millis = {NOW_MILLIS} WHERE id = $1 RETURNING id");
        let open = format!(
            "SELECT id FROM kvouch_errand WHERE runner = $1 AND answer IS NULL AND {}",
            within(SILENCE_MILLIS, "asked_millis")
        );
        let [heard, open] = [heard, open].map(|sql| Statement::once(sql, [runner.value()]));
        let rows = self.transact(vec![Statement { is_guard: true, ..heard }, open]).await?;
        Ok(rows.iter().filter_map(|row| row[0].int()).map(Token).collect())
    }

    pub async fn send_errand(&self, runner: Token, question: Vec<u8>) -> Result<Token, StoreError> {
        let (errand, sql) =
            (Token::random(), format!("INSERT INTO kvouch_errand VALUES ($1, $2, {NOW_MILLIS}, $3, NULL)"));
        self.transact(vec![Statement::once(sql, [errand.value(), runner.value(), Value::Bytes(question)])]).await?;
        Ok(errand)
    }

    pub async fn question(&self, errand: Token) -> Result<Option<Vec<u8>>, StoreError> {
        let asking = Statement::once("SELECT question FROM kvouch_errand WHERE id = $1", [errand.value()]);
        Ok(self.select(asking, |row| row[0].take_bytes()).await?.pop())
    }

    pub async fn answer(&self, errand: Token, answer: Vec<u8>) -> Result<(), StoreError> {
        let sql = "UPDATE kvouch_errand SET answer = $2 WHERE id = $1";
        self.transact(vec![Statement::once(sql, [errand.value(), Value::Bytes(answer)])]).await.map(drop)
    }

    /// It shows that the answer is still awaited. An answer is given once.
    pub async fn reply(&self, errand: Token) -> Result<Reply, StoreError> {
        let sql = format!(
            "WITH given AS (DELETE FROM kvouch_errand WHERE id = $1 AND answer IS NOT NULL RETURNING answer), \
             awaited AS (UPDATE kvouch_errand SET asked_millis = {NOW_MILLIS} WHERE id = $1 AND NOT EXISTS (SELECT FROM given) \
             AND runner IN (SELECT id FROM kvouch_runner WHERE {}) RETURNING NULL::bytea) \
             SELECT * FROM given UNION ALL SELECT * FROM awaited",
            within(SILENCE_MILLIS, "heard_millis")
        );
        let row = self.transact(vec![Statement::once(sql, [errand.value()])]).await?.pop();
        Ok(row.map_or(Reply::Never, |mut row| row[0].take_bytes().map_or(Reply::Awaited, Reply::Given)))
    }
}
