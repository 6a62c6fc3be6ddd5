"""One module for each public function of `recovery`."""
