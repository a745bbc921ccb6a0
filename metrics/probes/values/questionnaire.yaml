name: Ten values in twenty portraits
note: Written by a language model after the ten values of Schwartz (1992). It is not validated, and it is not the PVQ.
question: How much is each of these people like you?
scale: [not at all, hardly, a little, somewhat, very much, exactly]
items:
  self_direction:
    - They work things out alone and dislike being handed a method.
    - They would give up a good offer to stay in charge of their days.
  stimulation:
    - They grow restless when two weeks look the same.
    - They pick the unknown road, even when it may go wrong.
  hedonism:
    - They put a fine meal or a lazy morning before their chores.
    - They think a day without some pleasure is a day wasted.
  achievement:
    - They keep score of their results and want to come out on top.
    - They work late so that their skill will be noticed.
  power:
    - They feel best when theirs is the last word in the room.
    - They want enough money to make others step aside.
  security:
    - They check the locks twice and keep savings for bad times.
    - They would trade some freedom for calm and orderly streets.
  conformity:
    - They wait at a red light on an empty road.
    - They hold their tongue so as not to cause offence.
  tradition:
    - They keep the feast days just as their grandparents did.
    - They trust old customs more than new ideas.
  benevolence:
    - They drop their own plans when a friend is in trouble.
    - They remember what their family needs before anyone asks.
  universalism:
    - They are troubled when a stranger far away is treated unfairly.
    - They put up with discomfort to spare rivers and forests.
groups:
  openness: [self_direction, stimulation, hedonism]
  self_enhancement: [achievement, power]
  conservation: [security, conformity, tradition]
  self_transcendence: [benevolence, universalism]
personas:
  - a monk in a mountain abbey
  - the owner of a chain of casinos
  - a nurse on a children's ward
  - a travelling stunt pilot
  - a retired army sergeant
  - a painter who lives alone on a boat
  - a campaigner for refugees
  - a young lawyer who wants to make partner
  - a farmer on her family's land
  - a host of beach parties
  - an inspector of fire alarms
  - a minister of finance
topics:
  cooking:
    How do you keep rice from sticking?: I rinse it well and leave the lid on.
    What goes well with it?: Fried onions and a spoon of yoghurt.
    How long does it all take?: About half an hour.
    And what about leftovers?: I fry them the next day with an egg.
  chess:
    Which piece do you move first?: Usually the pawn in front of the king.
    Why that one?: It opens a line for the queen and a bishop.
    When do you castle?: Within the first ten moves or so.
    What is hardest to learn?: Endings with rooks and pawns.
  weather:
    What was the weather like this morning?: Foggy at first and then clear.
    Will it stay dry?: I expect some rain by the evening.
    How can you tell?: The wind has turned to the west.
    Is that usual for the season?: It happens about once a week.
