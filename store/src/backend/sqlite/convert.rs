//! Our keys as SQLite's values, and its errors as ours.

use rusqlite::types::Assign;
use rusqlite::{ErrorCode, ToSql, ffi};

use crate::backend::Key;
use crate::{BodyError, Error};

impl ToSql for Key {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Row(bytes) => bytes.to_sql(to),
            Self::Block(number) => number.to_sql(to),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, SqliteFailure,
        };
        let is_damage = match &error {
            SqliteFailure(failure, _)
                if failure.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE =>
            {
                return Self::Full;
            }
            SqliteFailure(failure, _) => match failure.code {
                ErrorCode::DiskFull => return Self::Full,
                ErrorCode::ReadOnly => return Self::ReadOnly,
                code => matches!(code, ErrorCode::DatabaseCorrupt | ErrorCode::TooBig),
            },
            FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..) => {
                true
            }
            _ => false,
        };
        if is_damage {
            BodyError::damaged("the database", error).into()
        } else {
            Self::Database(error.to_string())
        }
    }
}
