// Stands in for a browser whose user approves at once: it follows the redirects.
await fetch(process.argv.at(-1));
