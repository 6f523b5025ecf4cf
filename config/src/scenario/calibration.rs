//! Reads `[backends.NAME.calibration]`: the range over which a backend's costs were measured.

use sandtable_model::units::Bytes;

use super::field::Field;
use super::quantity;
use crate::error::Error;

#[derive(Clone, Debug)]
pub struct Range {
    pub world: String,
    pub cores: u32,
    pub creates_at_once: u64,
    pub alive: u64,
    /// Of each sandbox, where the runtime gives it any.
    pub memory: Option<Bytes>,
}

/// One for each backend, in order.
pub fn ranges(backends: &Field<'_>) -> Result<Vec<Option<Range>>, Error> {
    let calibration = |(_, backend): (_, Field<'_>)| {
        backend.member("calibration").as_ref().map(range).transpose()
    };
    backends.named()?.into_iter().map(calibration).collect()
}

fn range(field: &Field<'_>) -> Result<Range, Error> {
    let fields = field.fields(&["world", "cores", "creates_at_once", "alive", "memory"])?;
    Ok(Range {
        world: fields.require("world")?.text()?.into(),
        cores: fields.require("cores")?.whole(1..=u32::MAX.into())? as u32,
        creates_at_once: fields.require("creates_at_once")?.whole(1..=u64::MAX)?,
        alive: fields.require("alive")?.whole(1..=u64::MAX)?,
        memory: fields.maybe("memory", |field| field.parse(quantity::bytes))?,
    })
}
