"""`stepwatch compare`. A package named `compare` would replace the public function of that name."""
