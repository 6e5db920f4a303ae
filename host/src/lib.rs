//! The host controller of pi-sbx.
