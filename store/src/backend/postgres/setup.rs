//! Telling whose a schema is, and making a store in it on first use.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::address::Address;

const FORMAT: i32 = 2;
/// "bodycut". Whoever makes a store holds this lock, so that others wait and then find it made.
const SETUP_LOCK: i64 = 0x62_6f_64_79_63_75_74;

enum Contents {
    NoSchema,
    Blank,
    Store { id: i64, format: i32 },
    Foreign,
}

/// A number that no other store in the database has, or why the schema cannot be used.
pub async fn find_store(
    connection: &mut PgConnection,
    address: &Address,
    may_create: bool,
) -> sqlx::Result<Result<i64, String>> {
    let mut contents = read(connection, address).await?;
    if may_create && matches!(contents, Contents::NoSchema | Contents::Blank) {
        create(connection, address).await?;
        contents = read(connection, address).await?;
    }
    let schema = &address.schema;
    Ok(match contents {
        Contents::Store { id, format: FORMAT } => Ok(id),
        Contents::Store { format, .. } => Err(format!(
            "it has format {format}, and this version of bodycut reads up to format {FORMAT}"
        )),
        Contents::Foreign => Err(format!(
            "the schema {schema:?} holds another program's tables; pick another with ?schema=NAME"
        )),
        Contents::NoSchema | Contents::Blank => {
            Err(format!("there is none in the schema {schema:?}; `bodycut cut LOG` makes one"))
        }
    })
}

async fn read(connection: &mut PgConnection, address: &Address) -> sqlx::Result<Contents> {
    let found: Option<(bool, Option<i64>)> = sqlx::query_as(
        "SELECT
            EXISTS (SELECT FROM pg_class WHERE relnamespace = space.oid),
            (SELECT oid::bigint FROM pg_class
                WHERE relnamespace = space.oid AND relname = 'store' AND obj_description(oid, 'pg_class') = 'bodycut')
        FROM pg_namespace space WHERE nspname = $1",
    )
    .bind(&address.schema)
    .fetch_optional(&mut *connection)
    .await?;
    Ok(match found {
        None => Contents::NoSchema,
        Some((false, _)) => Contents::Blank,
        Some((true, None)) => Contents::Foreign,
        Some((true, Some(id))) => {
            let select = format!("SELECT format FROM {}.store", address.quoted_schema());
            let format = sqlx::query_scalar(AssertSqlSafe(select)).fetch_one(connection).await?;
            Contents::Store { id, format }
        }
    })
}

async fn create(connection: &mut PgConnection, address: &Address) -> sqlx::Result<()> {
    let mut transaction = connection.begin().await?;
    let lock = sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(SETUP_LOCK);
    lock.execute(&mut *transaction).await?;
    // A role may own a schema that was made for it, with no right to make one.
    let schema = match read(&mut transaction, address).await? {
        Contents::NoSchema => format!("CREATE SCHEMA {};", address.quoted_schema()),
        Contents::Blank => String::new(),
        _ => return transaction.rollback().await,
    };
    let tables = include_str!("schema.sql");
    let script = format!("{schema}\n{tables}\nINSERT INTO store VALUES ({FORMAT})");
    sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut *transaction).await?;
    transaction.commit().await
}
