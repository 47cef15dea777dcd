"""Ray: the connection, the actors, and the driver's handles on them."""
