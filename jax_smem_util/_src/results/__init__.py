"""What tests showed, as data, and the record that stores some of it."""
