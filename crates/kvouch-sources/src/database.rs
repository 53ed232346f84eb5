//! Users' databases, and the queries on them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::numbered_parameters::numbered;
use crate::{CsvHeader, Parameters, QueryError, Rows, SourceError, csv_file, mysql, postgres, sqlite};

pub(crate) enum Kind<'a> {
    Sqlite(&'a Path),
    Postgres(&'a str),
    Mysql(&'a str),
}

#[derive(Clone, PartialEq, Eq)]
pub enum Database {
    Sqlite(PathBuf),
    /// A URL.
    Server(String),
}

/// A URL may hold a password.
impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Database")
    }
}

impl Database {
    /// `location` is a URL, or the path of a SQLite file.
    pub fn at(location: &str) -> Result<Self, QueryError> {
        match kvouch_net::postgres::is_path(location) {
            true => Ok(Self::Sqlite(location.strip_prefix("sqlite:").unwrap_or(location).into())),
            false => Self::Server(location.into()).kind().map(|_| Self::Server(location.into())),
        }
    }

    pub(crate) fn kind(&self) -> Result<Kind<'_>, QueryError> {
        match self {
            Self::Sqlite(path) => Ok(Kind::Sqlite(path)),
            Self::Server(url) => match url.split_once("://") {
                Some(("postgres" | "postgresql", _)) => Ok(Kind::Postgres(url)),
                Some(("mysql" | "mariadb", _)) => Ok(Kind::Mysql(url)),
                _ => Err(QueryError::UnknownKind),
            },
        }
    }

    /// None for a file.
    pub fn name_on_server(&self) -> Option<String> {
        matches!(self, Self::Server(_)).then(|| self.location().rsplit('/').next().map(String::from))?
    }

    /// Tells this database from any other, without a password.
    pub fn location(&self) -> String {
        match self.kind() {
            Ok(Kind::Sqlite(path)) => format!("sqlite:{}", full_path(path)),
            Ok(Kind::Postgres(url)) => kvouch_net::postgres::location(url),
            Ok(Kind::Mysql(url)) => {
                kvouch_net::mysql::Endpoint::parse(url).map_or("a malformed URL".into(), |own| own.name)
            }
            Err(error) => error.to_string(),
        }
    }
}

/// The file itself need not exist yet.
fn full_path(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolved =
        path.parent().zip(path.file_name()).and_then(|(folder, name)| Some(folder.canonicalize().ok()?.join(name)));
    resolved.unwrap_or(path).display().to_string()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Query {
    /// The database's name in the config, for messages.
    pub name: String,
    pub database: Database,
    pub sql: String,
    pub timeout: Duration,
}

impl Query {
    /// Whether it has this parameter, outside its comments and strings.
    pub fn binds(&self, parameter: &str) -> bool {
        numbered(&self.sql).1.contains(&parameter)
    }

    pub(crate) fn statement(&self) -> &str {
        self.sql.trim().trim_end_matches(|c: char| c == ';' || c.is_whitespace())
    }

    pub async fn read<R: Rows>(&self, parameters: &Parameters, rows: R) -> Result<R, SourceError> {
        let sql = self.statement();
        let reading = async {
            match self.database.kind()? {
                Kind::Sqlite(path) => sqlite::read(path, sql.into(), parameters.clone(), rows).await,
                Kind::Postgres(url) => postgres::read(url, sql, parameters, self.timeout, rows).await,
                Kind::Mysql(url) => mysql::read(url, sql, parameters, self.timeout, rows).await,
            }
        };
        let read = tokio::time::timeout(self.timeout, reading).await.unwrap_or(Err(QueryError::Late(self.timeout)));
        read.map_err(|error| SourceError::Query(self.name.clone(), error))
    }
}

#[derive(Debug, Clone)]
pub enum Rowset {
    Query(Query),
    File(PathBuf),
}

impl Rowset {
    pub fn query(&self) -> Option<&Query> {
        if let Self::Query(query) = self { Some(query) } else { None }
    }

    pub fn location(&self) -> String {
        match self {
            Self::Query(query) => query.database.location(),
            Self::File(path) => full_path(path),
        }
    }

    /// Whether both are one file, or one query on one database.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let words = |rowset: &Self| {
            let parts = rowset.query()?.sql.split('\'').enumerate();
            // Every second part is a string, in which case and spaces count.
            let part = |(index, part): (usize, &str)| match index % 2 {
                0 => part.replace(|c: char| c.is_whitespace() || c == ';', "").to_lowercase(),
                _ => part.into(),
            };
            let words = Vec::from_iter(parts.map(part)).join("'");
            let unordered = words
                .rsplit_once("orderby")
                .filter(|(_, order)| !order.contains([')', '\'']) && !order.contains("limit"));
            Some(unordered.map_or(&*words, |(query, _)| query).to_owned())
        };
        let location = |rowset: &Self| rowset.location().replace("@localhost:", "@127.0.0.1:");
        location(self) == location(other) && words(self) == words(other)
    }

    /// `header` matters only for a CSV file.
    pub async fn read<R: Rows>(&self, parameters: &Parameters, header: CsvHeader, rows: R) -> Result<R, SourceError> {
        match self {
            Self::Query(query) => query.read(parameters, rows).await,
            Self::File(path) => csv_file::read(path.clone(), header, rows).await,
        }
    }
}
