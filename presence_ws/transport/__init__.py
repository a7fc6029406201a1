"""TCP, HTTP and WebSocket: listening, handshakes, frames, timers and fan-out. It knows no rooms."""
