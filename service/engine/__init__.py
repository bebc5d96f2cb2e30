"""The facade that joins the primitives to the runtime. HTTP and the command line call only this."""
