//! The predefined datatypes of every ABI, and how each is stored.

use crate::datatype::{Datatype, Inner};

/// How the value of a predefined datatype is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// A bound marker, which holds no data.
    Marker,
    /// One uninterpreted byte.
    Byte,
    /// One byte of packed data.
    Packed,
    /// A `wchar_t`.
    Wide,
    /// A two's complement integer of this many bytes.
    Signed(u8),
    /// An unsigned integer of this many bytes.
    Unsigned(u8),
    /// A truth value of this many bytes, false when zero.
    Logical(u8),
    /// An IEEE 754 binary float of this many bytes.
    Float(u8),
    /// The upper half of a binary32.
    BrainFloat,
    /// The x87's 80-bit float, in 16 bytes.
    Extended,
    /// The real and the imaginary part, each of this type.
    Complex(Predefined),
    /// A value and an index, laid out as a C struct.
    Pair(Predefined, Predefined),
}

use Format::{BrainFloat, Complex, Extended, Float, Logical, Marker, Pair, Signed, Unsigned, Wide};

const CHAR: Format = if std::ffi::c_char::MIN == 0 { Unsigned(1) } else { Signed(1) };
const LONG_DOUBLE: Format = if cfg!(target_arch = "x86_64") { Extended } else { Float(16) };

macro_rules! predefined {
    ($($variant:ident $name:literal $format:expr,)*) => {
        /// A datatype that some ABI predefines.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Predefined {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Predefined {
            /// Every predefined type, in the order of its discriminant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The constant's name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// How a value is stored.
            pub const fn format(self) -> Format {
                match self { $(Self::$variant => $format,)* }
            }
        }

        const COUNT: usize = Predefined::ALL.len();
        static DESCRIPTIONS: [Inner; COUNT] = [$(Inner::named(Predefined::$variant)),*];
        pub(crate) static DATATYPES: [Datatype; COUNT] =
            [$(Datatype::from_static(&DESCRIPTIONS[Predefined::$variant as usize])),*];
    };
}

predefined! {
    Byte "MPI_BYTE" Format::Byte,
    Packed "MPI_PACKED" Format::Packed,
    Char "MPI_CHAR" CHAR,
    SignedChar "MPI_SIGNED_CHAR" Signed(1),
    UnsignedChar "MPI_UNSIGNED_CHAR" Unsigned(1),
    Wchar "MPI_WCHAR" Wide,
    Short "MPI_SHORT" Signed(2),
    UnsignedShort "MPI_UNSIGNED_SHORT" Unsigned(2),
    Int "MPI_INT" Signed(4),
    Unsigned "MPI_UNSIGNED" Unsigned(4),
    Long "MPI_LONG" Signed(8),
    UnsignedLong "MPI_UNSIGNED_LONG" Unsigned(8),
    LongLong "MPI_LONG_LONG_INT" Signed(8),
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" Unsigned(8),
    Float "MPI_FLOAT" Float(4),
    Double "MPI_DOUBLE" Float(8),
    LongDouble "MPI_LONG_DOUBLE" LONG_DOUBLE,
    Int8 "MPI_INT8_T" Signed(1),
    Int16 "MPI_INT16_T" Signed(2),
    Int32 "MPI_INT32_T" Signed(4),
    Int64 "MPI_INT64_T" Signed(8),
    Uint8 "MPI_UINT8_T" Unsigned(1),
    Uint16 "MPI_UINT16_T" Unsigned(2),
    Uint32 "MPI_UINT32_T" Unsigned(4),
    Uint64 "MPI_UINT64_T" Unsigned(8),
    Aint "MPI_AINT" Signed(8),
    Offset "MPI_OFFSET" Signed(8),
    Count "MPI_COUNT" Signed(8),
    CBool "MPI_C_BOOL" Logical(1),
    CFloatComplex "MPI_C_FLOAT_COMPLEX" Complex(Self::Float),
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" Complex(Self::Double),
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" Complex(Self::LongDouble),
    CFloat16 "MPIX_C_FLOAT16" Float(2),
    CFloat16Complex "MPIX_C_SHORT_FLOAT_COMPLEX" Complex(Self::CFloat16),
    Bfloat16 "MPIX_BFLOAT16" BrainFloat,
    CxxBool "MPI_CXX_BOOL" Logical(1),
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" Complex(Self::Float),
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" Complex(Self::Double),
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" Complex(Self::LongDouble),
    Character "MPI_CHARACTER" CHAR,
    Integer "MPI_INTEGER" Signed(4),
    Real "MPI_REAL" Float(4),
    DoublePrecision "MPI_DOUBLE_PRECISION" Float(8),
    Complex "MPI_COMPLEX" Complex(Self::Real),
    DoubleComplex "MPI_DOUBLE_COMPLEX" Complex(Self::DoublePrecision),
    Logical "MPI_LOGICAL" Logical(4),
    Integer1 "MPI_INTEGER1" Signed(1),
    Integer2 "MPI_INTEGER2" Signed(2),
    Integer4 "MPI_INTEGER4" Signed(4),
    Integer8 "MPI_INTEGER8" Signed(8),
    Integer16 "MPI_INTEGER16" Signed(16),
    Real2 "MPI_REAL2" Float(2),
    Real4 "MPI_REAL4" Float(4),
    Real8 "MPI_REAL8" Float(8),
    Real16 "MPI_REAL16" Float(16),
    Complex4 "MPI_COMPLEX4" Complex(Self::Real2),
    Complex8 "MPI_COMPLEX8" Complex(Self::Real4),
    Complex16 "MPI_COMPLEX16" Complex(Self::Real8),
    Complex32 "MPI_COMPLEX32" Complex(Self::Real16),
    Logical1 "MPI_LOGICAL1" Logical(1),
    Logical2 "MPI_LOGICAL2" Logical(2),
    Logical4 "MPI_LOGICAL4" Logical(4),
    Logical8 "MPI_LOGICAL8" Logical(8),
    Logical16 "MPI_LOGICAL16" Logical(16),
    FloatInt "MPI_FLOAT_INT" Pair(Self::Float, Self::Int),
    DoubleInt "MPI_DOUBLE_INT" Pair(Self::Double, Self::Int),
    LongInt "MPI_LONG_INT" Pair(Self::Long, Self::Int),
    TwoInt "MPI_2INT" Pair(Self::Int, Self::Int),
    ShortInt "MPI_SHORT_INT" Pair(Self::Short, Self::Int),
    LongDoubleInt "MPI_LONG_DOUBLE_INT" Pair(Self::LongDouble, Self::Int),
    TwoReal "MPI_2REAL" Pair(Self::Real, Self::Real),
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" Pair(Self::DoublePrecision, Self::DoublePrecision),
    TwoInteger "MPI_2INTEGER" Pair(Self::Integer, Self::Integer),
    TwoComplex "MPI_2COMPLEX" Pair(Self::Complex, Self::Complex),
    TwoDoubleComplex "MPI_2DOUBLE_COMPLEX" Pair(Self::DoubleComplex, Self::DoubleComplex),
    Lb "MPI_LB" Marker,
    Ub "MPI_UB" Marker,
}

impl Predefined {
    /// The type that C calls `name`, by its own name or a synonym.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "MPI_LONG_LONG" => Some(Self::LongLong),
            "MPI_C_COMPLEX" => Some(Self::CFloatComplex),
            "MPI_CXX_COMPLEX" => Some(Self::CxxFloatComplex),
            "MPIX_SHORT_FLOAT" => Some(Self::CFloat16),
            "MPIX_C_BF16" => Some(Self::Bfloat16),
            _ => Self::ALL.iter().copied().find(|known| known.name() == name),
        }
    }

    /// Bytes of data in one value, padding excluded.
    pub const fn size(self) -> usize {
        match self.format() {
            Marker => 0,
            Format::Byte | Format::Packed => 1,
            BrainFloat => 2,
            Wide => 4,
            Extended => 16,
            Signed(bytes) | Unsigned(bytes) | Logical(bytes) | Float(bytes) => bytes as usize,
            Complex(part) => 2 * part.size(),
            Pair(value, index) => value.size() + index.size(),
        }
    }

    /// The alignment that a C compiler gives a value.
    pub const fn alignment(self) -> usize {
        match self.format() {
            Marker => 1,
            Complex(part) => part.alignment(),
            Pair(value, index) if value.alignment() > index.alignment() => value.alignment(),
            Pair(_, index) => index.alignment(),
            _ => self.size(),
        }
    }

    /// Bytes from the start of a value to the end of its last field.
    pub(crate) const fn true_extent(self) -> usize {
        match self.format() {
            Pair(value, index) => value.size().next_multiple_of(index.alignment()) + index.size(),
            _ => self.size(),
        }
    }

    /// Bytes from one value of an array to the next.
    pub const fn extent(self) -> usize {
        self.true_extent().next_multiple_of(self.alignment())
    }

    /// Bytes that one value takes in the `external32` representation.
    pub const fn external_size(self) -> usize {
        match (self, self.format()) {
            (Self::Long | Self::UnsignedLong, _) => 4,
            (_, Wide) => 2,
            (_, Pair(value, index)) => value.external_size() + index.external_size(),
            _ => self.size(),
        }
    }

    /// The datatype of one value.
    #[inline]
    pub const fn datatype(self) -> &'static Datatype {
        &DATATYPES[self as usize]
    }
}
