//! Keeps a record that may never be needed again in a third of the memory, and in one allocation.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) enum Packable<T> {
    Open(Box<T>),
    Packed(Box<[u8]>),
}

impl<T: Default> Default for Packable<T> {
    fn default() -> Self {
        Self::Open(Box::default())
    }
}

impl<T: Clone + Default + Serialize + DeserializeOwned> Packable<T> {
    pub(super) fn pack(&mut self) {
        if let Self::Open(record) = self {
            *self = Self::Packed(crate::to_json(record).as_slice().into());
        }
    }

    pub(super) fn open(&mut self) -> &mut T {
        match self {
            Self::Open(record) => record,
            Self::Packed(_) => {
                *self = Self::Open(Box::new(self.copy()));
                self.open()
            }
        }
    }

    pub(super) fn if_open(&self) -> Option<&T> {
        if let Self::Open(record) = self { Some(record) } else { None }
    }

    /// A record that nests too deeply to be parsed counts as forgotten.
    pub(super) fn copy(&self) -> T {
        match self {
            Self::Open(record) => T::clone(record),
            Self::Packed(json) => serde_json::from_slice(json).unwrap_or_default(),
        }
    }
}
