"""Data as people hold it: named columns, and classes under any convention."""
