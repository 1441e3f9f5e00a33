//! The lab: namespaces, veth pairs and peers for the tests.
