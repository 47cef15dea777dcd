# Web search through Serper.
name: web
timeout_s: 3600.0 # searches queue for the rate limit; web.timeout_s bounds each request
