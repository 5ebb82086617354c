"""The Design, which specifies all that the firmware computes, and its lowering."""
