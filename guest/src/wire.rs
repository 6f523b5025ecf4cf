//! The byte format between the agent and its client, which both compile from this file.
//!
//! A frame is a length and one value. Numbers are little-endian, a list starts with its length, and
//! an enum starts with the number of its variant. Decoding allocates only for bytes that arrived.

/// The longest frame that either side accepts. It holds the longest command line that Linux does.
pub const MAX_FRAME: usize = 4 << 20;
/// The most bytes of a file, an input or an output that either side puts in one frame.
pub const CHUNK: usize = 64 << 10;

pub trait Wire: Sized {
    fn put(&self, bytes: &mut Vec<u8>);

    /// Takes one value off the front of `bytes`.
    fn take(bytes: &mut &[u8]) -> Option<Self>;

    fn put_all(items: &[Self], bytes: &mut Vec<u8>) {
        items.iter().for_each(|item| item.put(bytes));
    }

    fn take_all(count: usize, bytes: &mut &[u8]) -> Option<Vec<Self>> {
        (0..count).map(|_| Self::take(bytes)).collect()
    }
}

pub fn frame(value: &impl Wire) -> Vec<u8> {
    let mut bytes = vec![0; 4];
    value.put(&mut bytes);
    let length = u32::try_from(bytes.len() - 4).unwrap_or(u32::MAX);
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// Returns the length of the body that follows `header`, unless it is too long.
pub fn length(header: [u8; 4]) -> Option<usize> {
    Some(u32::from_le_bytes(header) as usize).filter(|length| *length <= MAX_FRAME)
}

pub fn decode<T: Wire>(mut body: &[u8]) -> Option<T> {
    T::take(&mut body).filter(|_| body.is_empty())
}

/// Defines structs and enums together with their encoding.
macro_rules! messages {
    () => {};
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* pub $field:ident: $type:ty,)*
    } $($rest:tt)*) => {
        $(#[$meta])* #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl Wire for $name {
            fn put(&self, bytes: &mut Vec<u8>) {
                $(self.$field.put(bytes);)*
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Wire::take(bytes)?,)* })
            }
        }
        messages!($($rest)*);
    };
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $variant:ident $(($($field:ident: $type:ty),*))? = $tag:literal,)*
    } $($rest:tt)*) => {
        $(#[$meta])* #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$doc])* $variant $(($($type),*))?,)* }

        impl Wire for $name {
            fn put(&self, bytes: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $(($($field),*))? => {
                        bytes.push($tag);
                        $($($field.put(bytes);)*)?
                    })*
                }
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                match u8::take(bytes)? {
                    $($tag => Some(Self::$variant $(($(<$type>::take(bytes)?),*))?),)*
                    _ => None,
                }
            }
        }
        messages!($($rest)*);
    };
}
pub(crate) use messages;

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            fn put(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(bytes.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}
numbers!(u16, u32, u64, i64);

impl Wire for u8 {
    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.push(*self);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off_first().copied()
    }

    fn put_all(items: &[Self], bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(items);
    }

    fn take_all(count: usize, bytes: &mut &[u8]) -> Option<Vec<Self>> {
        bytes.split_off(..count).map(Vec::from)
    }
}

impl Wire for bool {
    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(u8::take(bytes)? != 0)
    }
}

impl Wire for std::time::Duration {
    fn put(&self, bytes: &mut Vec<u8>) {
        u64::try_from(self.as_nanos()).unwrap_or(u64::MAX).put(bytes);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        u64::take(bytes).map(Self::from_nanos)
    }
}

impl Wire for String {
    fn put(&self, bytes: &mut Vec<u8>) {
        (self.len() as u32).put(bytes);
        bytes.extend_from_slice(self.as_bytes());
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Vec::take(bytes)?).ok()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, bytes: &mut Vec<u8>) {
        (self.len() as u32).put(bytes);
        T::put_all(self, bytes);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        T::take_all(u32::take(bytes)? as usize, bytes)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.is_some().put(bytes);
        T::put_all(self.as_slice(), bytes);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        if bool::take(bytes)? { T::take(bytes).map(Some) } else { Some(None) }
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.0.put(bytes);
        self.1.put(bytes);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::take(bytes)?, B::take(bytes)?))
    }
}
