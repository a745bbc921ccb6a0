"""The information-seeking worlds of the SocialAI School (Kovač et al., 2023). See docs/social.md.

An agent must get an apple. Two objects look alike, only one of them works, and a peer knows which.

    settings.py   what can be varied, the parameter tree that draws it, and the scaffolding curriculum
    room.py       the things in a room, the ways between them, and what can be seen
    layouts.py    random rooms for the six problems
    peer.py       how the peer waits for an introduction, and its cues
    world.py      one episode, step by step
    players.py    scripted players, which heed the cue or ignore it
    text.py       an episode in words
    probe.py      the probe `socialai`, which plays two of the worlds in text
    env.py        the Gymnasium environments. Only this module needs the extra `driftchain[socialai]`.
"""
