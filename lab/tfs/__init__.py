"""Two serving hosts, and a stand-in for TF Serving on its real message types."""
