"""What each kernel does: contracts, argument structs and variants, a module per subject."""
