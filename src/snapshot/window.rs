//! A [`Window`]'s snapshot.

use std::io::Write;

use super::error::Result;
use super::keyed::DELIVERY_TIMEOUT;
use super::portable::Portable;
use super::records::{FloorCause, StoreKind, WindowRecord};
use super::store::{Keep, Load, Save};
use super::stream::RecordWriter;
use crate::base::report::Cause;
use crate::base::time::{Span, Timestamp};
use crate::engines::window::Record;
use crate::keyed::LoadMode;
use crate::per_cpu::engine::Handle;
use crate::stores::Window;

impl<V: Portable + Clone + Send + Sync + 'static> Save for Window<V> {
    const KIND: StoreKind = StoreKind::Window;
    type Record = WindowRecord<V>;
    type Key = ();

    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        _: Keep<'_, ()>,
    ) -> Result<()> {
        self.engine().deliver_merged(DELIVERY_TIMEOUT);
        self.engine().export(|record| {
            let record = match record {
                Record::Start { now, refuse_before } => {
                    sink.start(now)?;
                    WindowRecord::RefuseBefore {
                        timestamp: refuse_before.as_nanos(),
                    }
                }
                Record::Entry(timestamp, value) => WindowRecord::Entry {
                    timestamp: timestamp.as_nanos(),
                    value,
                },
                Record::Floor {
                    timestamp,
                    cause,
                    max_age,
                } => WindowRecord::Floor {
                    timestamp: timestamp.as_nanos(),
                    cause: match cause {
                        Cause::Expired => FloorCause::Expired,
                        Cause::Overflow => FloorCause::Overflow,
                        _ => FloorCause::Removed,
                    },
                    max_age: max_age.as_nanos(),
                },
            };
            sink.put(&record)
        })
    }
}

impl<V: Portable + Clone + Send + Sync + 'static> Load for Window<V> {
    fn load_records(
        &self,
        mode: LoadMode,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()> {
        let now = self.now();
        let convert = |record| match record {
            WindowRecord::RefuseBefore { timestamp } => Record::Start {
                now,
                refuse_before: Timestamp::from_nanos(timestamp),
            },
            WindowRecord::Entry { timestamp, value } => {
                Record::Entry(Timestamp::from_nanos(timestamp), value)
            }
            WindowRecord::Floor {
                timestamp,
                cause,
                max_age,
            } => Record::Floor {
                timestamp: Timestamp::from_nanos(timestamp),
                cause: match cause {
                    FloorCause::Expired => Cause::Expired,
                    FloorCause::Overflow => Cause::Overflow,
                    FloorCause::Removed => Cause::Removed,
                },
                max_age: Span::from_nanos(max_age),
            },
        };
        let records = records.map(|record| record.map(convert));
        match mode {
            LoadMode::Restore => self.engine().import(records),
            LoadMode::Merge => self.engine().merge_exported(records),
        }
    }
}
