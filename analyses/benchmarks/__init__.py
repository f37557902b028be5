"""Each benchmark times repana beside a peer, in one run, and checks that their answers agree."""
