//! Plans whose tasks are calls of functions.
