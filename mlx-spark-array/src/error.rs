//! The one error type of MLX-Spark.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// The result of any fallible MLX-Spark function.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of a failure. Bindings choose an exception type from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An argument has a wrong value, shape or dtype.
    Value,
    /// An argument is the wrong sort of thing.
    Type,
    /// An index or axis is out of range.
    Index,
    /// The memory that the work needs is not available.
    OutOfMemory,
    /// The operating system refused a file or network operation.
    Io,
    /// A file is truncated, inconsistent or not in the expected format.
    Format,
    /// The request is valid, but there is no implementation of it.
    Unsupported,
    /// A device, its driver or one of its libraries is missing or failed.
    Device,
    /// The input has no answer, such as the inverse of a singular matrix.
    Numerical,
    /// The user asked for the work to stop.
    Interrupted,
    /// A caller's own function failed; [`std::error::Error::source`] holds its error.
    Callback,
}

type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// What failed and why. Cheap to clone, because a failed array reports its error on every read.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    op: Cow<'static, str>,
    message: String,
    cause: Option<Cause>,
}

impl Error {
    /// An error raised by the operation `op`.
    #[cold]
    pub fn new(
        kind: ErrorKind,
        op: impl Into<Cow<'static, str>>,
        message: impl Into<String>,
    ) -> Self {
        Self(Arc::new(Details { kind, op: op.into(), message: message.into(), cause: None }))
    }

    /// Attaches the lower-level error, for callers that downcast it. It is not displayed.
    #[must_use]
    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).cause = Some(Arc::new(cause));
        self
    }

    /// Reports the error under the name of the function that the user called.
    #[must_use]
    pub fn in_op(mut self, op: impl Into<Cow<'static, str>>) -> Self {
        Arc::make_mut(&mut self.0).op = op.into();
        self
    }

    /// Puts `context`, such as a file or tensor name, before the message.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{context}: {}", details.message);
        self
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operation that failed.
    pub fn op(&self) -> &str {
        &self.0.op
    }

    /// The cause, without the operation's name.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.0.op, self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} error: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

/// Builds an [`Error`]: `error!(Value, "reshape", "cannot split {size} elements")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $op:expr, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, $op, format!($($message)+))
    };
}

/// Returns the [`error!`] with these arguments.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns a `Value` error unless the condition holds: `ensure!(n > 0, "split", "got {n} parts")`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $op:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!(Value, $op, $($message)+);
        }
    };
}
