"""The data model. The same classes serve a batch in memory and a store on disk."""
