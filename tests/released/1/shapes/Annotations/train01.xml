<annotation>
<filename>train01.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>blue</name><bndbox><xmin>14</xmin><ymin>41</ymin><xmax>47</xmax><ymax>80</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>84</xmin><ymin>33</ymin><xmax>119</xmax><ymax>71</ymax></bndbox></object>
</annotation>
