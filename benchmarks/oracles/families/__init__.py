"""One module for each part of the product. Each lists its families of cases in `FAMILIES`."""
